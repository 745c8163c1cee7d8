"""Tokenization of text in any script, by integer arithmetic that built-in Keras layers can express.

Keras' tokenizer lowercases only ASCII, joins `org.apache.camel` into one word and cannot split Chinese
or Thai, so it is used only to split characters. A word is a run of letters and digits, or one character
of a script without spaces, and is identified by its hash.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from paretune.data.inputs import Tokens
from paretune.data.ops import NUMPY, Ops, Tensor

_PRIME = 2**31 - 1
_NO_WORD = 2**62
_MAX_CHARACTERS = 1500
_MAX_WORDS = {"lstm": 100, "pooled": 200, "tfidf": 200}
_MAX_FITTING_ROWS = 50_000
_UNSPACED_SCRIPTS = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


@dataclass(frozen=True)
class Tokenizer:
    """Splits one column into word hashes."""

    alphabet: str
    character_codes: np.ndarray  # `_get_character_code` of padding, an unknown character, then `alphabet`
    max_characters: int
    max_words: int

    @classmethod
    def fit(cls, texts: np.ndarray, max_words: int) -> Self:
        max_characters = _choose_length([len(text) for text in texts[:, 0]], _MAX_CHARACTERS)
        seen = "".join(set().union(*texts[:, 0])) + "a"
        alphabet = "".join(sorted(filter(_get_character_code, set(seen + seen.lower() + seen.upper()))))
        codes = np.array([0, 0, *map(_get_character_code, alphabet)], dtype=np.int64)
        tokenizer = cls(alphabet, codes, max_characters, min(max_words, max_characters))
        word_counts = np.count_nonzero(tokenizer.hash_words_in_chunks(texts), axis=1)
        return replace(tokenizer, max_words=_choose_length(word_counts, tokenizer.max_words))

    def hash_words_in_chunks(self, texts: np.ndarray) -> np.ndarray:
        chunks = np.array_split(texts, len(texts) // 256 + 1)
        return np.concatenate([self.hash_words(NUMPY, chunk) for chunk in chunks])

    def hash_words(self, ops: Ops, texts: Tensor) -> Tensor:
        """Returns (rows, max_words): the hash of each word in order, padded with zeros."""
        character_ids = ops.split_characters(texts, self.alphabet, self.max_characters)
        signed_codes = ops.take(self.character_codes, character_ids, axis=0)
        codes, can_join = ops.abs(signed_codes), _is_positive(ops, signed_codes)
        continues_word = can_join * _shift_right(ops, can_join)
        lag_1 = _shift_right(ops, codes) * continues_word
        lag_2 = _shift_right(ops, lag_1) * continues_word
        trigrams = ops.mod(codes * 1_000_003 + lag_1 * 998_244_353 + lag_2 * 754_974_721, _PRIME)
        prefix_sums = ops.cumsum(ops.mod(trigrams * trigrams, _PRIME), axis=1)
        is_end = _is_positive(ops, codes) - ops.pad(continues_word[:, 1:], [[0, 0], [0, 1]])
        # The prefix sums never decrease, so sorting moves the word ends to the front in their order.
        ends = ops.sort(prefix_sums * is_end + (1 - is_end) * _NO_WORD, axis=1)[:, : self.max_words]
        return (ops.mod(ends - _shift_right(ops, ends), _PRIME) + 1) * ops.cast(ends < _NO_WORD, "int64")


@dataclass(frozen=True)
class TextEncoding:
    """One vocabulary of n-gram hashes for one or more columns."""

    method: str
    tokenizers: dict[str, Tokenizer]  # by column
    vocabulary: np.ndarray
    idf: np.ndarray  # by token id, where 0 is padding

    @classmethod
    def fit(cls, method: str, vocabulary_size: int, training_texts: dict[str, np.ndarray]) -> Self:
        samples = {
            name: texts[:: len(texts) // _MAX_FITTING_ROWS + 1] for name, texts in training_texts.items()
        }
        tokenizers = {name: Tokenizer.fit(texts, _MAX_WORDS[method]) for name, texts in samples.items()}
        words = [tokenizers[name].hash_words_in_chunks(texts) for name, texts in samples.items()]
        ngrams, frequencies = np.unique(
            _zero_duplicates(NUMPY, _make_ngrams(NUMPY, words, method)), return_counts=True
        )
        order = np.argsort(-frequencies, kind="stable")
        selected = order[(ngrams[order] > 0) & (frequencies[order] > 1)][:vocabulary_size]
        if not len(selected):  # Keras refuses an empty vocabulary, and no n-gram has this hash
            return cls(method, tokenizers, np.array([_PRIME + 1]), np.zeros(2, np.float32))
        idf = np.log((1 + len(words[0])) / (1 + frequencies[selected])) + 1
        return cls(method, tokenizers, ngrams[selected], np.append(0, idf).astype(np.float32))

    def encode_texts(self, ops: Ops, texts: dict[str, Tensor]) -> Tokens:
        words = [tokenizer.hash_words(ops, texts[name]) for name, tokenizer in self.tokenizers.items()]
        ngrams = _make_ngrams(ops, words, self.method)
        ids, size = ops.lookup(ngrams, self.vocabulary), len(self.vocabulary) + 1
        if self.method == "lstm":  # an unknown word keeps its position in the sequence
            return Tokens(ops.cast(ids + _is_positive(ops, ngrams), "int32"), None, size + 1)
        if self.method == "pooled":
            weights = ops.cast(ids > 0, "float32")
            norm = ops.sum(weights, axis=1, keepdims=True)
        else:
            ids = _zero_duplicates(ops, ids)
            weights = ops.take(self.idf, ids, axis=0)
            norm = ops.sqrt(ops.sum(ops.square(weights), axis=1, keepdims=True))
        return Tokens(ops.cast(ids, "int32"), weights / ops.maximum(norm, 1.0), size)


def _make_ngrams(ops: Ops, columns: Sequence[Tensor], method: str) -> Tensor:
    bigrams = [] if method == "lstm" else [_hash_bigrams(ops, words) for words in columns]
    return ops.concatenate([*columns, *bigrams], axis=1)


def _hash_bigrams(ops: Ops, words: Tensor) -> Tensor:
    previous = _shift_right(ops, words)
    hashes = ops.mod(previous * 1_000_003 + words, _PRIME) + 1
    return hashes * _is_positive(ops, words) * _is_positive(ops, previous)


def _get_character_code(character: str) -> int:
    """Case-insensitive. It is 0 for a separator, and negative for a character that is a word by itself."""
    category = unicodedata.category(character)
    if category == "So" or (category[0] in "LMN" and _UNSPACED_SCRIPTS.match(character)):
        return -ord(character)
    return ord(character.casefold()[0]) if category[0] in "LMN" else 0


def _choose_length(lengths: list[int] | np.ndarray, max_length: int) -> int:
    return min(max(int(np.quantile(lengths, 0.98)), 32), max_length)


def _shift_right(ops: Ops, values: Tensor) -> Tensor:
    return ops.pad(values[:, :-1], [[0, 0], [1, 0]])


def _is_positive(ops: Ops, values: Tensor) -> Tensor:
    return ops.cast(values > 0, "int64")


def _zero_duplicates(ops: Ops, values: Tensor) -> Tensor:
    ordered = ops.sort(values, axis=1)
    return ordered * _is_positive(ops, ordered - _shift_right(ops, ordered))
