import base64
import struct
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recentd.protocol.messages import Media, read
from recentd.protocol.messages.media import ALLOWANCES, media_tokens
from recentd.protocol.messages.media_headers import Base64File
from recentd.scripts.testing.validator import count_message
from tests.support.media import encoded, pdf, png, wav
from tests.support.shapes import user

seeded = settings(max_examples=100, derandomize=True, deadline=None, database=None)


def cost(part):
    [media] = read(user([part])).media
    return media_tokens(media)


def chat_image(data, **fields):
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}", **fields}}


def anthropic(kind, data):
    return {"type": kind, "source": {"type": "base64", "data": data}}


def jpeg(width, height, before=b""):
    return encoded(b"\xff\xd8" + before + b"\xff\xc0" + struct.pack(">HBHHB", 11, 8, height, width, 1) + bytes(30))


def mp4(seconds):
    def box(kind, data):
        return struct.pack(">I", 8 + len(data)) + kind + data

    movie = box(b"moov", box(b"mvhd", struct.pack(">5I", 0, 0, 0, 1_000, 1_000 * seconds) + bytes(80)))
    return encoded(box(b"ftyp", b"isom\0\0\0\0isommp42") + box(b"mdat", bytes(5_000)) + movie)


@pytest.mark.parametrize(
    ("size", "on_claude", "on_gpt_high", "on_any"),
    [((256, 256), 177, 255, 1_120), ((1_920, 1_080), 2_768, 2_448, 2_768), ((4_032, 3_024), 4_005, 2_942, 14_364)],
)
@pytest.mark.parametrize("encode", [png, jpeg])
def test_an_image_costs_a_little_more_than_providers_charge(encode, size, on_claude, on_gpt_high, on_any):
    data = encode(*size)
    assert on_claude <= cost(anthropic("image", data)) <= 1.25 * on_claude
    assert on_gpt_high <= cost(chat_image(data, detail="high")) <= 1.25 * on_gpt_high
    assert on_any <= cost(chat_image(data)) <= 1.25 * on_any


def test_low_detail_costs_what_it_does_on_models_that_ignore_it():
    assert [cost(chat_image(png(side, side), detail="low")) for side in (64, 1_024, 4_000)] == [85, 1_229, 1_844]


@pytest.mark.parametrize(
    ("part", "tokens"),
    [
        (anthropic("document", pdf(100)), 300_000),
        ({"type": "input_file", "filename": "a.pdf", "file_data": f"data:application/pdf;base64,{pdf(2)}"}, 6_000),
        ({"type": "file", "file": {"file_data": pdf(1)}}, 3_000),
        ({"type": "file", "mediaType": "text/csv", "data": encoded(b"1,2\n" * 100)}, 200),
        ({"type": "file", "data": png(4_032, 3_024)}, 14_364),
        ({"type": "file", "mediaType": "audio/wav", "data": wav(3)}, 96),
        ({"type": "input_audio", "input_audio": {"data": wav(10), "format": "wav"}}, 320),
        ({"type": "video_url", "video_url": {"url": f"data:video/mp4;base64,{mp4(100)}"}}, 29_500),
    ],
    ids=lambda value: value["type"] if isinstance(value, dict) else None,
)
def test_files_cost_by_their_pages_or_length(part, tokens):
    assert cost(part) == tokens


PHOTO = png(4_032, 3_024)


def gemini(mime, data, **fields):
    return {"role": "user", "parts": [{"inlineData": {"mimeType": mime, "data": data}, **fields}]}


@pytest.mark.parametrize(
    ("message", "tokens"),
    [
        (gemini("image/png", PHOTO), 6_192),
        (gemini("image/png", png(9, 9), mediaResolution={"level": "MEDIA_RESOLUTION_ULTRA_HIGH"}), 2_240),
        (gemini("application/pdf", pdf(3)), 3_360),
        (gemini("video/mp4", mp4(2)), 590),
        (user([{"image": {"format": "png", "source": {"bytes": PHOTO}}}]), 4_864),
        (user([{"document": {"format": "pdf", "name": "a", "source": {"bytes": pdf(3)}}}]), 9_000),
        (user([{"video": {"format": "mp4", "source": {"bytes": mp4(2)}}}]), 590),
        (user([{"type": "image", "image": PHOTO}]), 14_364),
        (user([{"type": "image", "base64": PHOTO, "mime_type": "image/png"}]), 14_364),
        (user([{"type": "video", "video": [f"data:image/png;base64,{png(9, 9)}"] * 3}]), 3_360),
        (user([{"type": "input_audio", "audio_url": f"data:audio/wav;base64,{wav(2)}"}]), 64),
        (user("", images=[PHOTO, PHOTO]), 28_728),
    ],
)
def test_every_shape_is_measured_and_the_validator_finds_the_same_media(message, tokens):
    assert sum(map(media_tokens, read(message).media)) == count_message(message) - 4 == tokens


@pytest.mark.parametrize("kind", ALLOWANCES)
@pytest.mark.parametrize("source", ["https://example.com/a", "/etc/hostname", "", "QUJD", "data:,é", pdf(1)[:300]])
def test_what_cannot_be_measured_gets_the_allowance(kind, source):
    assert media_tokens(Media(kind, {"data": source})) == ALLOWANCES[kind]


def test_a_large_file_of_an_unknown_format_costs_by_its_bytes():
    assert media_tokens(Media("audio", {"data": encoded(bytes(620_000))})) == 10_000


@seeded
@given(st.binary(max_size=200), st.integers(0, 210), st.integers(-1, 210))
def test_any_range_of_any_spelling_of_base64_is_read_exactly(data, start, size):
    for text in (encoded(data), base64.encodebytes(data).decode(), base64.urlsafe_b64encode(data).decode().rstrip("=")):
        file = Base64File(text)
        file.seek(start)
        assert (file.size, file.read(size)) == (len(data), data[start:] if size < 0 else data[start : start + size])


@seeded
@given(st.sampled_from([png(9, 9), jpeg(9, 9), pdf(2), wav(1)[:200], mp4(1)]), st.data())
def test_a_damaged_file_still_has_a_cost(file, data):
    damaged = bytearray(base64.b64decode(file))
    for at in data.draw(st.lists(st.integers(-len(damaged), 60), max_size=6)):
        damaged[min(at, len(damaged) - 1)] = data.draw(st.integers(0, 255))
    assert all(0 < media_tokens(Media(kind, {"data": encoded(damaged)})) <= 10**9 for kind in ALLOWANCES)


def test_an_endless_header_is_given_up():
    comment = b"\xff\xfe\0\2"
    assert cost(anthropic("image", jpeg(28, 28, before=comment * 100))) == 81
    assert cost(anthropic("image", jpeg(28, 28, before=comment * 200_000))) == ALLOWANCES["image"]


def test_a_pdf_is_not_inflated_far_past_its_size():
    def with_index(padding):
        body = b"%PDF-1.5\n1 0 obj<</Type/Catalog/Pages<</Count 2>>>>endobj\n"
        index = zlib.compress(b"\0\0\1\x09" + bytes(padding))
        head = b"2 0 obj<</Type/XRef/Root 1 0 R/Size 2/W[1 1 0]/Filter/FlateDecode/Length %d>>" % len(index)
        return encoded(body + head + b"stream\n%s\nendstream endobj\nstartxref\n%d\n%%%%EOF" % (index, len(body)))

    assert [cost(anthropic("document", with_index(size))) for size in (0, 100_000)] == [6_000, ALLOWANCES["file"]]
