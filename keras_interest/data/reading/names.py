"""Recognises the names that people give a log's columns."""

import re
from collections.abc import Sequence

# In order of preference, lower-cased, without spaces or punctuation.
_USUAL = {
    "user": "userid user uid customerid customer visitorid reviewerid memberid clientid accountid",
    "item": "itemid item iid productid product movieid asin parentasin articleid newsid sku "
    "trackid songid bookid videoid contentid adid adgroupid aid",
    "time": "timestamp ts datetime eventtime eventtimestamp unixreviewtime unixtime createdat time "
    "date eventdate",
    "offset": "timeframe",
    "session": "sessionid session sid visitid",
    "label": "label clicked click isclick isclicked clk",
    "impression": "impressionid impression requestid slateid",
    "order": "orderid orderno ordernumber invoiceno invoiceid invoicenumber invoice basketid "
    "transactionid transactionno txnid purchaseid receiptid",
    "rating": "rating overall stars",
    "type": "eventtype event behaviortype behaviourtype behavior behaviour actiontype action btag "
    "eventname type",
}
_ID_WORDS = {"id", "idx", "key", "code", "sku", "isbn", "ean", "upc", "phone", "tel", "mobile"}
_HISTORY_WORDS = {"hist", "his", "history", "histories", "seq", "sequence"}
_NUMBERED = {"no", "nr", "number"}


def plain(name: str) -> str:
    """Return a column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def words(name: str) -> list[str]:
    """Return the words of a column's name, in lower case."""
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def names_a_code(name: str) -> bool:
    """Return whether the name says that the column's numbers are ids, and not measurements."""
    *others, last = words(name) or [""]
    return last.removesuffix("s") in _ID_WORDS or (last in _NUMBERED and bool(others))


def names_a_history(name: str) -> bool:
    """Return whether the name is that of a list of earlier events, such as `item_id_list`."""
    return bool(_HISTORY_WORDS.intersection(words(name))) or plain(name).endswith("idlist")


def usual_columns(columns: Sequence[str], role: str) -> list[str]:
    """Return the columns that have a usual name for the role, the likeliest first."""
    names = _USUAL[role].split()
    return sorted((c for c in columns if plain(c) in names), key=lambda c: names.index(plain(c)))


def is_usual(name: str) -> bool:
    """Return whether this is a usual name for a column of ids, and so is unlikely to be a value."""
    name = name.removesuffix(":token")
    return name == "id" or any(usual_columns([name], role) for role in ("user", "item", "session"))


def listed(columns: Sequence[str]) -> str:
    """Return the names, quoted and cut short, for a message."""
    return ", ".join(repr(column[:60]) for column in columns[:40])
