"""Matching a column's header to a role, in several languages."""

import re
from itertools import chain, takewhile

from hdpbench.prices.reading.text_column import tokenize


def _make_tiers(*tiers: str) -> list[set[str]]:
    return [set(tokenize(tier)) for tier in tiers]


ROLE_WORDS = {
    "time": _make_tiers(
        "datetime timestamp",
        "date datum data fecha dato päivä tarih tanggal dtyyyymmdd дата 日期 交易日期 日付 日付け 날짜 일자",
        "time zeit zeitpunkt uhrzeit tempo tiempo hora ora heure tijd tid czas saat "
        "время 时间 時間 日時 時刻 시간",
        "unix epoch gmt utc start begin day month period index dt ts t",
    ),
    "open": _make_tiers(
        "open opening eröffnung eroeffnung eröffnungskurs erster ouverture ouv apertura abertura "
        "otwarcie öppning öppningskurs açılış pembukaan открытие откр 开盘 开盘价 開盤 開盤價 始値 시가",
        "eröffn abrir first o 开 開",
    ),
    "high": _make_tiers(
        "high hoch höchst höchstkurs tageshoch haut máximo máxima massimo najwyzszy hoog "
        "hoogste högsta yüksek tertinggi максимум макс 最高 最高价 最高價 高値 고가",
        "highest max maximum hi h 高",
    ),
    "low": _make_tiers(
        "low tief tiefst tiefstkurs tagestief bas mínimo mínima najnizszy laag laagste lägsta düşük "
        "terendah минимум мин 最低 最低价 最低價 安値 저가",
        "lowest min minimum lo l 低",
    ),
    "close": _make_tiers(
        "close closing schluss schlusskurs clôture clot fermeture cierre fechamento chiusura "
        "zamkniecie slot slotkoers stängning slutkurs kapanış закрытие 收盘 收盘价 收盤 收盤價 終値 종가",
        "last latest letzter zuletzt dernier último ostatnio laatste senaste şimdi terakhir ltp",
        "settle settlement c",
        "price kurs cours precio preço prezzo цена",
    ),
    "volume": _make_tiers(
        "volume vol volumen volym wolumen hacim объем 成交量 交易量 成交股數 出来高 거래량",
        "tickvol tottrdqty stück stücke stuecke shares quantity qty v",
    ),
    "ticker": _make_tiers("ticker symbol instrument", "pair code isin name"),
}
"""For each role, the words that name it, in tiers from the most specific to the least."""

ADJUSTED = set(tokenize("adj adjusted ajus ajusté ajustado bereinigt"))
ADJUSTED_CLOSE = set(tokenize("調整後終値"))
ADJUSTMENT = set(tokenize("adjustment adjust adjustments"))
"""Weaker than `ADJUSTED`: a header with one of these words can also name the only close."""
FACTOR = set(tokenize("factor faktor facteur cfacpr 复权因子"))
SPLIT = set(tokenize("split splits"))
SPLIT_QUALIFIERS = set(tokenize("stock share ratio coefficient coef"))
DIVIDEND = set(tokenize("dividend dividends div divs dividende dividenden dividendes dividendo dividendos"))
DIVIDEND_QUALIFIERS = set(tokenize("cash amount amt ex per share paid gross"))
OPENING = set(tokenize("open start begin"))
FILLER = set(tokenize("price px mid traded"))
QUALIFIERS = set(tokenize("total tick real base from bid ask trade dly"))
"""Other words that headers concatenate with a role's, as in TOTALVOLUME."""
EXCLUDED_WORDS = set(tokenize("prev previous pre yesterday change chg pct interest int taker quote"))
EXCLUDED_WORDS |= set(tokenize("ma sma ema avg average week wk"))
"""With one of these words, a header names something else: "Prev Close", "Open Interest", "Volume MA"."""


PRICES = ("open", "high", "low", "close")
ADJUSTMENTS = ("adjusted", "factor", "split", "dividend")
"""The roles of the columns that adjust prices, in order of precedence."""
TIME_WORDS = ROLE_WORDS["time"][0] | ROLE_WORDS["time"][1] | ROLE_WORDS["time"][2]
_KNOWN_WORDS = set().union(*chain(*ROLE_WORDS.values()), ADJUSTED, FILLER, EXCLUDED_WORDS, QUALIFIERS)
_KNOWN_WORDS |= ADJUSTMENT | FACTOR | SPLIT | SPLIT_QUALIFIERS | DIVIDEND | DIVIDEND_QUALIFIERS

Rank = tuple[int, bool]


def rank_header(header: str, role: str) -> Rank | None:
    """The match's (tier, has other words), where lower is better, or None if `header` is not of `role`."""
    word_list = [part for word in tokenize(header[:200]) for part in _split_compound(word)]
    word_set = set(word_list[:2] if len(word_list) > 5 else word_list)  # a copied web table includes tooltips
    if word_set & ADJUSTED_CLOSE:
        word_set = {"adj", "close"}
    if word_set & EXCLUDED_WORDS:
        return None
    if role in ADJUSTMENTS:
        return _rank_adjustment(word_set, role)
    if word_set & ADJUSTED:
        return None
    if word_set & (ROLE_WORDS["close"][0] | {"end"} if role == "time" else TIME_WORDS - {"data"}):
        return None
    if role == "time" and word_set & OPENING and word_set & ROLE_WORDS["time"][2]:
        return 0, False  # a bar is dated by its start
    for tier, names in enumerate(ROLE_WORDS[role]):
        is_qualified = bool(word_set - names - FILLER)
        is_other_price = is_qualified and tier == 3 and role == "close"  # such as "Open Price"
        if word_set & names and not is_other_price:
            return tier, is_qualified
    return None


def _rank_adjustment(word_set: set[str], role: str) -> Rank | None:
    is_close = bool(word_set & ROLE_WORDS["close"][0])
    if word_set & set().union(*(ROLE_WORDS[other][0] for other in ("open", "high", "low", "volume"))):
        return None
    if role == "adjusted":
        if word_set & ADJUSTED and "factor" not in word_set:
            return 0, not is_close
        return (1, False) if word_set & ADJUSTMENT and is_close else None
    if is_close:
        return None
    if role == "dividend":  # not "Dividend Yield"
        return (0, False) if word_set & DIVIDEND and word_set <= DIVIDEND | DIVIDEND_QUALIFIERS else None
    if role == "split":
        return (0, bool(word_set - SPLIT - SPLIT_QUALIFIERS - FACTOR)) if word_set & SPLIT else None
    is_factor = word_set & FACTOR and (word_set <= FACTOR or word_set & (ADJUSTED | ADJUSTMENT))
    return (0, bool(word_set & SPLIT)) if is_factor else None


def count_prices(row: list[str]) -> int:
    return sum(any(rank_header(cell, role) for cell in strip_prefix(row)) for role in PRICES)


def strip_prefix(row: list[str]) -> list[str]:
    """Remove a prefix that all headers after the first have: in MA.Open, MA is a ticker."""
    if len(row) <= len(PRICES):
        return row
    common_letters = takewhile(lambda letters: len(set(letters)) == 1, zip(*row[1:], strict=False))
    prefix = re.match(r".*[\W_]", "".join(letters[0] for letters in common_letters))
    return [cell.removeprefix(prefix[0]) for cell in row] if prefix else row


def _split_compound(word: str) -> tuple[str, ...]:
    """ADJCLOSE and openprice are two words each."""
    halves = ((word[:index], word[index:]) for index in range(3, len(word) - 2) if word not in _KNOWN_WORDS)
    return next(filter(_KNOWN_WORDS.issuperset, halves), (word,))
