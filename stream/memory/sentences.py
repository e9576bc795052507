"""A message's sentences, without what a program has wrapped around the speaker's words."""

import re
from operator import add
from unicodedata import normalize

from msgspec import Struct

# These bound the work for one message, and keep its statements within a Kafka record.
MOST_CHARACTERS, MOST_SENTENCES, LONGEST_SENTENCE = 20_000, 200, 500

_LIST_ITEM = r"[ \t]*(?:[-*•]|\d{1,3}[.)])[ \t]"
_TAG = re.compile(
    r"<((?:[\w-]{0,30}[_-])?(?:memor(?:y|ies)|recall(?:ed)?|supermemory|reminder|context|meta(?:data)?|envelope)"
    r"(?:[_-][\w-]{1,30})?)(?:\s[^<>]{0,200})?(?<!/)>.*?(?:</\1>|\Z)|^<[\w-]{1,40}\s[^<>]{0,400}/>",
    re.IGNORECASE | re.DOTALL,
)
_ENVELOPE = re.compile(
    rf"""
      ^[^\n]{{0,80}}(?:\(untrusted[^\n]{{0,60}}|metadata\W{{0,3}})\n\s*(?:```.*?```|\{{[^\n]*\}}|\{{.*?^\}})
    | ^[#*\[ ]*(?:[\w']+[ ]){{0,5}}(?:memories|memory[ ]context|recalled\b)[\w ']{{0,50}}[\]:* ]*\n
      (?:\n?{_LIST_ITEM}[^\n]*\n?)+
    | ^\d+\.[ ]\[\d{{4}}-\d\d-\d\d[^\n]*(?:\n[ ]{{3}}[^\n]*)*    # as `render_memories` writes scored episodes
    | \A(?:(?:x|content|message|reply|in|return|mime|user|request)-[\w-]{{1,40}}:[ ][^\n]{{0,200}}\n)+
      (?=\n)    # headers, as of mail
    | ^[ ]*\{{"[^\n]*\}}[ ]*(?=\n)    # a line of JSON before the words
    | ^\[(?:[\w-]{{1,30}}[=:]|(?:Telegram|WhatsApp|Slack|Discord|Signal|iMessage)[ ]
           |(?:\w{{3}}[ ])?\d{{4}}-\d\d-\d\d[ T]\d\d:)[^\]\n]{{0,200}}\]
    | ```.*?```    # Code and data in a fence are not something that the speaker states.
    """,
    re.IGNORECASE | re.DOTALL | re.MULTILINE | re.VERBOSE,
)
_LISTED = re.compile(rf"{_LIST_ITEM}(?:\[\d{{4}}-\d\d-\d\d[^\]]{{0,20}}\] )?")
# A pattern that starts with one class of characters is searched for much faster, so this one looks back.
_SENTENCE_END = re.compile(
    r"""([.!?;。\uff01\uff1f](?:
          (?=[ ])(?<!\b[A-Z]\.)(?<!\b[a-z]\.[a-z]\.)(?<!\b(?:Dr|Mr|Ms|St|vs)\.)(?<!\bMrs\.)
        | (?<=[.!?])["”)](?=[ ][A-Z])
        | (?<![.!?;])
    ))[ ]?""",
    re.VERBOSE,
)
# Two facts about oneself that "and" joins are two statements, so that one can change alone.
_OWN_START = re.compile(r"(?:i|we|my|our)\b", re.IGNORECASE)
_NEXT_FACT = re.compile(r",? and (?=(?:[Ii]|we)\b|(?:my|our) (?:\w+ ){1,2}(?:is|has)\b)")
_LEAST_CLAUSE_WORDS = 2
_PIECE = re.compile(rf".{{1,{LONGEST_SENTENCE}}}(?= |$)|.{{{LONGEST_SENTENCE}}}")


class Split(Struct, gc=False):
    sentences: list[str]
    listed: tuple[str, ...] = ()  # those that are items of a list
    is_whole: bool = True  # whether all of the speaker's words are in `sentences`


def split(content: str) -> Split:
    """Return the sentences that the speaker wrote.

    >>> split("<memories>- I live in Lyon.</memories> Hi! I see Dr. Roy and I take aspirin.").sentences
    ['Hi!', 'I see Dr. Roy', 'I take aspirin.']
    """
    text = content if content.isascii() else normalize("NFC", content)
    is_one_line = text.isprintable() and len(text) <= MOST_SENTENCES
    if is_one_line and text[:1].isalpha() and not ("<" in text or "[" in text or "`" in text):
        return Split(_sentences_of(text))
    if "<" in text:
        text = _TAG.sub("\n", text)
    is_whole = len(text) <= MOST_CHARACTERS
    if "\n" in (text := text[:MOST_CHARACTERS]) or "[" in text or "```" in text:
        text = _ENVELOPE.sub("\n", text)
    sentences: list[str] = []
    listed: list[str] = []
    for line in text.splitlines():
        if item := _LISTED.match(line):
            listed += (own := _sentences_of(line[item.end() :]))
            sentences += own
        else:
            sentences += _sentences_of(line)
    return Split(
        sentences[:MOST_SENTENCES],
        tuple(listed[:MOST_SENTENCES]),
        is_whole and len(sentences) <= MOST_SENTENCES,
    )


def _sentences_of(line: str) -> list[str]:
    line = line.strip() if line.isprintable() and "  " not in line else " ".join(line.split())
    parts = _SENTENCE_END.split(line)
    sentences = list(map(add, parts[::2], parts[1::2])) if len(parts) > 1 else []
    if parts[-1]:
        sentences.append(parts[-1])
    if len(line) > LONGEST_SENTENCE or " and " in line:
        return [clause for each in sentences for clause in _clauses(each)]
    return sentences


def _clauses(sentence: str) -> list[str]:
    if len(sentence) > LONGEST_SENTENCE:
        return [piece.strip() for piece in _PIECE.findall(sentence)]
    if " and " in sentence and _OWN_START.match(sentence):
        clauses = _NEXT_FACT.split(sentence)
        if all(each.count(" ") + 1 >= _LEAST_CLAUSE_WORDS for each in clauses):
            return clauses
    return [sentence]
