"""The scripts in which spaces do not separate words, as ranges for a character class of a regular expression.

Stored search indexes depend on these. After a change, raise the rule number in storage/search/terms.py.
"""

_THAI_AND_LAO = "\u0e01-\u0eff"
_MYANMAR = "\u1000-\u109f"
_KHMER = "\u1780-\u17ff"
_KANA = "\u3005\u3041-\u30fa\u30fc-\u30ff"  # with the repetition mark, and without the middle dot

HAN = "\u3400-\u9fff\U00020000-\U0003ffff"
UNSPACED = _THAI_AND_LAO + _MYANMAR + _KHMER + _KANA + HAN

# Korean has spaces, but writes particles directly after a word or an identifier.
HANGUL = "\uac00-\ud7af"
