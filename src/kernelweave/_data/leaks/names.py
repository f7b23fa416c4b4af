"""What a column's name says that it holds."""

import re

_SAMPLE_ID = re.compile(
    r"(sample|specimen|subject|patient|case|cell|participant|obs|i)?(id|identifier|barcode)s?"
    r"|samples?(name|no|number)?|rownames?|index|unnamed0|indexlevel0"
)
_ANY_ID = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]|^(row|record|serial)[\W_]*(no|nr|num|number|id)?$)"
    r"|[a-z]I[dD]$"
)
_SUBJECT = re.compile(
    r"(host ?|study ?)?(subject|subj|patient|participant|person|individual|donor|volunteer|infant"
    r"|child|animal|mouse|rat|speaker)( ?(id|identifier|no|nr|num|number|code|name))?"
    r"|p(at|t)? ?id|pat ?no|usubjid"
)
_TIME = re.compile(
    r"time|(?<!candi)date|(^|\W)(t|ts|age|epoch|step|period|quarter|season|cycle|frame|yr|sec|min)(\W|$)"
    r"|year|month|week|day|hour|minute|second"
)
_ENDPOINTS = r"(os|[dpre]fs|dmfs|dss|[dp]fi)"
_OUTCOME = re.compile(
    rf"^{_ENDPOINTS} ?(status|event|time|days|months|years)$|vital status"
    r"|(days|months|years|time) to (death|last (follow|contact|known))"
    r"|^(months of )?((overall|disease specific) survival"
    r"|(disease|progress(ion)?|relapse|recurrence|event|metastasis) free( survival)?)"
    r"( status)?( (time|days|months|years))?$"
)
_BARE_ENDPOINT = re.compile(_ENDPOINTS)
_EVENT = re.compile(
    rf"({_ENDPOINTS} ?)?(status|event)|{_ENDPOINTS}|vital status"
    r"|(is )?(cens|censor(ed)?|dead|death|died|deceased)( (event|status))?"
)
_TIME_TO_EVENT = re.compile(
    rf"((fu|{_ENDPOINTS}|event|surv(ival)?|follow ?up) ?)?time( (in )?(days|months|years))?"
    rf"|({_ENDPOINTS}|surv(ival)?|follow ?up)( ?(days|months|years))?"
    r"|(days|months|years|time) to (death|event)"
)
_AFTERWARDS = re.compile(r"follow ?up|to death|last contact")


def own_name(label: object) -> str:
    """A column's name without that of its view, which a join or a first level puts before it."""
    name = str(label[-1] if isinstance(label, tuple) else label)
    _, colon, rest = name.partition(":")
    return rest if colon and not rest.startswith(" ") else name


def _words(name: str) -> str:
    """In lower case, with one space between words, however the name separates them."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def names_sample_id(name: str) -> bool:
    return _SAMPLE_ID.fullmatch(re.sub(r"[\W_]", "", name.casefold())) is not None


def names_any_id(name: str) -> bool:
    """Whether it is the ID of anything, such as a customer."""
    return _ANY_ID.search(name) is not None


def names_subject(name: str) -> bool:
    return _SUBJECT.fullmatch(_words(name)) is not None


def names_time(name: str) -> bool:
    return _TIME.search(_words(name)) is not None


def names_outcome(name: str) -> bool:
    """Whether it is one of the survival outcomes of a clinical sheet, such as DFS_MONTHS.

    They follow each other too loosely to be told from a good marker by their values.
    """
    return _OUTCOME.search(_words(name)) is not None


def names_bare_endpoint(name: str) -> bool:
    """Such as OS, which is an outcome only in a study of survival."""
    return _BARE_ENDPOINT.fullmatch(name.casefold()) is not None


def names_event(name: str) -> bool:
    """Whether it says how a follow-up ended."""
    return _EVENT.fullmatch(_words(name)) is not None


def names_time_to_event(name: str) -> bool:
    """Whether it is the length of a follow-up, once there is an event beside it."""
    return _TIME_TO_EVENT.fullmatch(_words(name)) is not None


def names_follow_up(name: str) -> bool:
    return _AFTERWARDS.search(_words(name)) is not None
