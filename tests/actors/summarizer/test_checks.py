import pytest

from recentd.actors.summarizer.checks import Rejected, summary_in


@pytest.mark.parametrize(
    "reply",
    [
        "<summary>A memo.</summary>",
        "\n<summary>\nA memo.\n</summary>\n",
        "<think>I should write <summary>a draft</summary>.</think>\n<summary>A memo.</summary>",
        "The template opened this thought, about <summary> tags.</think><summary>A memo.</summary>",
        "```xml\n<summary>A memo.</summary>\n```",
        "<think>Hm.</think>\n```\n<summary>A memo.</summary>\n```",
        "<summary>\n```markdown\nA memo.\n```\n</summary>",
        "Here is the summary:\n\n<summary>A memo.</summary>\n\nTell me if you need more.",
        "<summary>\nA memo.",
        "A memo.</summary>",
        "<analysis>Two turns, <b>no</b> tools.</analysis>\n<summary>A memo.</summary>",
        "First, what happened.\nThere were two turns.\n\n<summary>A memo.</summary>",
        "Sure! Here is the summary:\n\nA memo.",
        "## Summary\nA memo.",
    ],
)
def test_thinking_fences_and_courtesies_are_stripped(reply):
    assert summary_in(reply) == "A memo."


@pytest.mark.parametrize(
    "summary",
    [
        "The user asked why </think> appears in the output.",
        "The page uses <details><summary>More</summary></details>.",
        "```sh\nmake\n```\nfails, but not\n```sh\nmake all\n```",
        'The assistant said "I cannot help with refunds".',
        "用户对花生过敏。",
    ],
)
def test_a_summary_may_speak_of_tags_code_and_refusals(summary):
    assert summary_in(f"<summary>{summary}</summary>") == summary


@pytest.mark.parametrize(
    "reply", ['The user moved the order and said "never call me early".', "Mira moved to Lisbon.", "用户对花生过敏。"]
)
def test_a_reply_without_tags_is_taken_if_it_speaks_of_the_parties(reply):
    assert summary_in(reply, {"Mira"}) == reply


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (" \n", "blank"),
        ("<summary> </summary>", "blank"),
        ("<summary>…</summary>", "blank"),
        ("<summary>No changes.</summary>", "blank"),
        ("Sure! Your flight is booked.", "not inside"),
        ("Your flight is booked, as the user asked.", "not inside"),
        ("The flight leaves at nine.", "not inside"),
        ("User: And the hotel is next.\nAssistant: It is booked.", "not inside"),
        ("Here is a summary: what would you like to know?", "not inside"),
        ("好的，我已经帮用户订好了。", "not inside"),
        ("<summary>", "blank"),
        ("<summary>I cannot summarize this content.", "refused"),
        ("<analysis>The user wants a flight.</analysis>", "reasoning alone"),
        ("Use this:\n<details><summary>Title</summary>Body</details>", "not inside"),
        ("Put it between <summary> and </summary>.", "not inside"),
        ("<think>So <summary>a draft</summary>", "reasoning alone"),
        ("<think>So <summary>a draft</summary></think>", "reasoning alone"),
        ("I'm sorry, but I can't help with that.", "refused"),
        ("<summary>I cannot summarize this content.</summary>", "refused"),
        ("<summary>抱歉，我无法处理这个请求。</summary>", "refused"),
        ('<summary><m from="user">\nAnd then?\n</m></summary>', "continues"),
    ],
)
def test_what_is_no_summary_is_rejected(reply, reason):
    with pytest.raises(Rejected, match=reason):
        summary_in(reply)
