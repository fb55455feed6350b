"""Cleans text and splits it into BERT-style subwords, with the `tokenizers` package."""

import heapq
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from keras_interest.errors import InputError

# No text is read further than this many characters for each token that is kept of it.
CHARACTERS_PER_TOKEN = 32

_STRAY_SYMBOLS = r"[^\p{L}\p{M}\p{N}!?]+"
# Chinese is written without spaces, so each character is a word, as in BERT.
_IDEOGRAPH = re.compile("[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002fa1f]")
_SPECIAL = re.compile(r"\[\w+\]")
_HUB_NAME = re.compile(r"[A-Za-z0-9][\w.-]*/[A-Za-z0-9][\w.-]*", re.ASCII)
_CONTINUES = "##"
_AFFIX_LENGTHS = range(2, 9)
_MIN_WORD_COUNT, _MIN_AFFIX_WORDS = 2, 5


def plain_form(text: str, lowercase: bool) -> str:
    """Return the text with one way to write each character, and single spaces between words."""
    text = unicodedata.normalize("NFKC", text)
    if lowercase:  # An uncased BERT has no accents either.
        text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text.lower()))
    return " ".join(_IDEOGRAPH.sub(r" \g<0> ", text).split())


def splitter(
    tokens: Sequence[str], protected: Sequence[str]
) -> Callable[[list[str]], list[list[int]]]:
    """Return a function from texts in `plain_form` to indices: 1 is unknown, 2 is `tokens[0]`."""
    library = _library()
    indices = {token: index for index, token in enumerate(("[PAD]", "[UNK]", *tokens))}
    tokenizer = library.Tokenizer(library.models.WordPiece(indices, unk_token="[UNK]"))
    tokenizer.normalizer = library.normalizers.Replace(library.Regex(_STRAY_SYMBOLS), " ")
    tokenizer.pre_tokenizer = library.pre_tokenizers.BertPreTokenizer()
    # These are matched first, so the normalizer never sees their symbols.
    terms = [library.AddedToken(term, single_word=True, normalized=False) for term in protected]
    tokenizer.add_tokens(terms)
    ready = _compiled(tokenizer)
    return lambda texts: [encoding.ids for encoding in ready.encode_batch(texts)]


def learn_tokens(texts: Iterable[str], size: int) -> list[str]:
    """Return a vocabulary: the texts' characters, then their commonest words, stems and endings.

    `tokenizers` has no trainers from version 1.0, and the earlier ones differ from run to run.
    """
    words: Counter[str] = Counter()
    for piece, count in Counter(piece for text in texts for piece in text.split()).items():
        clean = "".join(
            c if unicodedata.category(c)[0] in "LMN" or c in "!?" else " " for c in piece
        )
        for word in re.findall(r"[!?]|[^ !?]+", clean):
            words[word] += count
    characters = set("".join(words))
    characters |= {_CONTINUES + c for c in characters if not re.match("[!?]", c)}
    characters -= {c for c in characters if _IDEOGRAPH.match(c, len(_CONTINUES))}

    affixes: Counter[str] = Counter()
    for word in words:
        lengths = [n for n in _AFFIX_LENGTHS if n < len(word)]
        affixes.update([*(word[:n] for n in lengths), *(_CONTINUES + word[-n:] for n in lengths)])
    counts = Counter({word: n for word, n in words.items() if n >= _MIN_WORD_COUNT})
    counts.update({affix: n for affix, n in affixes.items() if n >= _MIN_AFFIX_WORDS})
    room = size - len(characters)
    longer = heapq.nsmallest(room, counts.keys() - characters, key=lambda t: (-counts[t], t))
    return sorted(characters) + longer


def bert_tokens(source: str) -> tuple[list[str], bool]:
    """Return the subwords of a BERT model's folder or hub name, and whether they are uncased."""
    library, folder = _library(), Path(source).expanduser()
    # A mistyped path mustn't be sent to the hub, as a name.
    if not folder.exists() and (not _HUB_NAME.fullmatch(source) or folder.parent.exists()):
        raise InputError(
            f"{source}: There is no such folder. Check the path, or give a name on the Hugging "
            "Face hub with its owner, such as google-bert/bert-base-uncased."
        )
    try:
        if (folder / "vocab.txt").is_file():
            tokens = (folder / "vocab.txt").read_text("utf-8-sig").split()
        else:
            tokenizer = (
                library.Tokenizer.from_file(str(folder / "tokenizer.json"))
                if folder.exists()
                else library.Tokenizer.from_pretrained(source)
            )
            indices = _compiled(tokenizer).get_vocab()
            tokens = sorted(indices, key=indices.get)
    except Exception as error:  # The package raises plain `Exception`s, and those of the hub.
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"The vocabulary {source!r} can't be read ({cause}). Give a BERT model's name on the "
            "Hugging Face hub, or a folder that has its vocab.txt or tokenizer.json."
        ) from error
    if "[UNK]" not in tokens or not any(token.startswith(_CONTINUES) for token in tokens):
        raise InputError(
            f"The vocabulary {source!r} isn't of BERT's kind, WordPiece. Choose one that is, such "
            "as google-bert/bert-base-uncased."
        )
    tokens = [token for token in dict.fromkeys(tokens) if not _SPECIAL.fullmatch(token)]
    # An uncased vocabulary may still have a few marks such as `<S>`.
    return tokens, sum(token != token.lower() for token in tokens) < 0.01 * len(tokens)


def _compiled(tokenizer: Any) -> Any:
    """Compile the tokenizer, as `tokenizers` 1.0 needs. Earlier versions have no such step."""
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _library() -> ModuleType:
    try:
        import tokenizers
    except ImportError as error:
        raise InputError(
            "Reading text needs the package tokenizers. Run: pip install tokenizers. Or leave the "
            "text out, with the setting text=false."
        ) from error
    return tokenizers
