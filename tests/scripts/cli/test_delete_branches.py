import pytest

from tests.scripts.cli.conftest import dialogue

ONE, TWO = "~" + "1" * 12, "~" + "2" * 12


def store(client, owners):
    for name, owner in owners.items():
        client.conversation(name).configure(owner=owner)
        client.conversation(name).append(dialogue(2))


@pytest.mark.parametrize("owner", [None, "gw/k/ann"])
def test_a_named_conversation_goes_with_its_owners_branches(recentd, client, chat, owner):
    trunk = f"gw/k/{chat.name}"
    store(client, {trunk: owner, trunk + ONE: owner, trunk + TWO: "gw/k/bo", trunk + "~notes": owner})
    assert "Deleted 2 conversations" in recentd("delete", trunk, "--yes").out
    assert client.list(trunk) == [trunk + TWO, trunk + "~notes"]
    for name in client.list(trunk):
        assert "Deleted 1 conversation " in recentd("delete", name, "--yes").out


def test_the_branches_of_an_unnamed_conversation_are_only_pointed_out(recentd, client, chat):
    trunk = f"gw/{chat.name}/{ONE}"
    store(client, {trunk: None, trunk + TWO: None})
    assert "may remain in 1 other conversation" in recentd("delete", trunk, "--yes").err
    assert trunk + TWO in recentd("list", "--prefix", trunk).out
    client.conversation(trunk + TWO).delete()
