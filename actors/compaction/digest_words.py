"""The digest's word lists. They improve its ranking; a language that is not listed is ranked by term counts alone."""

import re


def _words(text: str) -> frozenset[bytes]:
    return frozenset(text.encode().split())


# Lower case, without apostrophes. Negations are not filler.
FILLER = _words(
    """
    a about absolutely after again ah all alright also am amazing an and any anything anyway appreciate are as assist
    assistance at awesome be because been before being but by bye can certainly cheers come cool could course day
    definitely did do does doing else even feel fine for free from further get getting glad go going good goodbye got
    gotcha great had haha happy has have he hear hello help her here heres hey hi him his hmm hope how hows i id if
    ill im in into is it its ive just know let lets like lol look looks lot make me more much my need nice now of oh
    ok okay on or other our out please pretty problem questions really right see she so some something sorry sounds
    such super sure than thank thanks that thats the their them then there theres these they theyre thing things think
    this those to too totally uh um understand understood up us very want was way we welcome well were weve what whats
    when where which who why will with wonderful would wow yay yeah yep yes you youd youll your youre youve
    de del el en es gracias hola la las lo los para por que sí un una vale y
    au bonjour ce daccord des du est et il je le les merci oui pour une vous
    bitte danke das den der die ein eine hallo ich ist ja mit sie und zu
    а в да и как на привет с спасибо хорошо что это я
    """
)

UNSPACED_FILLER = re.compile(
    "你好|您好|谢谢|好的|好吧|没问题|不客气|再见|知道|明白|收到|什么|怎么样?|这个|那个|可以|不错|ありがとう|ございます|こんにちは|はい|です|ます"
    "|[的了吗呢啊吧呀哦嗯哈啦嘛是我你您他她它们这那很也都就还]"
)

# A constraint, a correction, or a lasting fact about the speaker. The pattern is slow, so it is tried only on
# sentences that have one of these words.
DIRECTIVE_HINTS = _words(
    """
    actually allergic allergy always avoid call correction deadline dont forbidden instead keep meant must mustnt name
    never no not only prefer remember should shouldnt stop sure wait wrong
    """
)
DIRECTIVE = re.compile(
    r"^(?:- )?(?:(?:and|but|also|oh|ok|okay|sorry|just|you|we),? ){0,2}"
    r"(?:do not|don'?t(?! worry| be )|never(?! mind| give| know)|always|only|stop|avoid|make sure|remember[,: ]"
    r"|actually|wait,|no,? (?:that|use|not|it's|i meant|i said)|correction|keep (?:it|the|all|every|answers|replies))"
    r"|\b(?:please,? (?:do not|don'?t|never|always|only|stop|avoid|remember)|must(?! (?:be|have|feel)\b)|must be \w+ed"
    r"|should(?: not|n'?t| never| always)|(?:don'?t|do not|never) (?:ever|want|mention|bring|use|touch|change|tell)"
    r"|allerg|forbidden|deadline|instead|i meant|i(?:'d| would)? prefer|my name is|call me|(?:is|was|'s) wrong)"
)
FOREIGN_DIRECTIVES = _words(
    """
    alérgica alérgico corrección debe debes jamás nunca prefiero recuerda
    allergique doit dois jamais plutôt préfère
    allergisch darf falsch korrektur muss musst nie niemals stattdessen
    аллергия всегда запомни исправление нельзя никогда обязательно
    """
)
UNSPACED_DIRECTIVE = re.compile(
    "不要|不许|不准|别再|别提|别用|千万别|必须(?![的啊知])|务必|禁止|请记住|记住[，：我]|不对[，。]|说错|记错|更正|纠正|改成|改为"
    "|过敏|我叫|ないで|必ず|訂正|アレルギー|지 마|반드시|절대"
)
