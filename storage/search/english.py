"""What search knows of English beyond its stemmer."""

STOP_WORDS = """
a about above after again all also am an and any are aren't as at be because been before being below between both but
by can can't could couldn't did didn't do does doesn't doing don't down during each ever few for from had hasn't has
have haven't having he her here hers herself him himself his how i if in into is isn't it its itself just many may me
might more most much must my myself no nor not of off on once only or other our ours out over own please same shall
she should so some such than that the their theirs them themselves then there these they this those through to too
under until up us very was wasn't we were weren't what when where which while who whom whose why will with won't would
wouldn't you your yours yourself
"""

MONTHS = (
    "january", "february", "march", "april", "may", "june", "july", "august", "september", "october", "november",
    "december",
)  # fmt: skip

# Irregular forms, which the stemmer does not know. Each group starts with the base form.
_IRREGULAR = """
become became, begin began begun, break broke broken, bring brought, build built, buy bought, catch caught,
child children, choose chose chosen, come came, deal dealt, draw drew drawn, drink drank drunk, drive drove driven,
eat ate eaten, fall fell fallen, feed fed, feel felt, fight fought, find found, fly flew flown, foot feet,
forget forgot forgotten, freeze froze frozen, get got gotten, give gave given, go went gone goes, grow grew grown,
hear heard, hide hid hidden, hold held, keep kept, know knew known, lead led, learn learnt, lend lent, lose lost,
make made, man men, mean meant, meet met, mouse mice, pay paid, ride rode ridden, run ran, say said, see saw seen,
seek sought, sell sold, send sent, shoot shot, show shown, sing sang sung, sit sat, sleep slept, speak spoke spoken,
spend spent, stand stood, steal stole stolen, swim swam swum, take took taken, teach taught, tell told, think thought,
throw threw thrown, tooth teeth, understand understood, wake woke woken, wear wore worn, win won, woman women,
write wrote written
"""
BASE_FORMS = {form: base for base, *forms in map(str.split, _IRREGULAR.split(",")) for form in forms}
