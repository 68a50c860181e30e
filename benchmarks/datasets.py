"""The benchmarks' data.

Fashion-MNIST (Xiao, Rasul and Vollgraf 2017) is read from the folder in FASHION_MNIST, by default
where Debian's package dataset-fashion-mnist puts it.

WordNet 3.0 (Princeton University) is read from the folder in WORDNET, by default that of Debian's
package wordnet-base. Its embeddings take some minutes to compute, and are then kept in the folder
in BENCHMARK_CACHE, by default ~/.cache/daskssl-benchmarks.
"""

import gzip
import os
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
import scipy.sparse

SHARD_EDGES = 5 * 10**6

SENTENCE_MODEL = "Xenova/all-MiniLM-L6-v2"
"""This is the ONNX export of sentence-transformers/all-MiniLM-L6-v2, on Hugging Face."""
MOST_TOKENS = 64
BATCH_TOKENS = 512
"""The model quantizes its activations by batch, so another size gives slightly other embeddings."""


@cache
def fashion() -> tuple[np.ndarray, np.ndarray]:
    """Return 70,000 × 784 pixels as float32, and their labels."""
    folder = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    if not folder.is_dir():
        raise SystemExit(f"No {folder}. Install dataset-fashion-mnist, or set FASHION_MNIST.")

    def read(kind: str, header: int) -> np.ndarray:
        files = (folder / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k"))
        parts = [np.frombuffer(gzip.decompress(f.read_bytes()), "u1", offset=header) for f in files]
        return np.concatenate(parts)

    return read("images-idx3", 16).reshape(-1, 784).astype("f4"), read("labels-idx1", 8).astype(int)


@cache
def _components() -> tuple[np.ndarray, np.ndarray]:
    """Return the mean image and the first 64 principal axes."""
    x = fashion()[0]
    mean = x.mean(axis=0)
    _, axes = np.linalg.eigh((x - mean).T @ (x - mean))  # By rising eigenvalue.
    return mean, axes[:, ::-1][:, :64].copy()


def fashion_64() -> np.ndarray:
    """Return the images on 64 principal components."""
    mean, axes = _components()
    return (fashion()[0] - mean) @ axes


def fashion_630k() -> tuple[np.ndarray, np.ndarray]:
    """Return the nine shifts of each image by up to a pixel, on 64 components, shuffled."""
    x, y = fashion()
    mean, axes = _components()
    framed = np.pad(x.reshape(-1, 28, 28), ((0, 0), (1, 1), (1, 1)))
    shifts = (framed[:, a : a + 28, b : b + 28] for a in range(3) for b in range(3))
    rows = np.concatenate([(shift.reshape(-1, 784) - mean) @ axes for shift in shifts])
    order = np.random.default_rng(0).permutation(len(rows))
    return rows[order], np.tile(y, 9)[order]


@cache
def wordnet() -> tuple[np.ndarray, np.ndarray]:
    """Return 117,659 × 384 embeddings of WordNet's definitions, of length 1, and their classes.

    The 45 classes are the lexicographer files, such as noun.animal and verb.motion.
    """
    folder = Path(os.environ.get("BENCHMARK_CACHE", "~/.cache/daskssl-benchmarks")).expanduser()
    file = folder / "wordnet.npz"
    if not file.exists():
        definitions, categories = zip(*_synsets(), strict=True)
        embeddings = embed_sentences(list(definitions))
        folder.mkdir(parents=True, exist_ok=True)
        draft = folder / f"wordnet-{os.getpid()}.npz"
        np.savez(draft, X=embeddings, y=np.unique(categories, return_inverse=True)[1])
        draft.replace(file)
    with np.load(file) as arrays:
        return arrays["X"], arrays["y"]


def _synsets() -> Iterator[tuple[str, str]]:
    """Yield each synset's first word with its definition, and its category."""
    folder = Path(os.environ.get("WORDNET", "/usr/share/wordnet"))
    if not folder.is_dir():
        raise SystemExit(f"No {folder}. Install wordnet-base, or set WORDNET.")
    for part_of_speech in ("noun", "verb", "adj", "adv"):
        for line in (folder / f"data.{part_of_speech}").read_text().splitlines():
            if line.startswith(" "):  # The license, at the top of each file, is indented.
                continue
            record, _, gloss = line.partition("|")
            _offset, lexicographer_file, _type, _word_count, word, *_ = record.split()
            definition = gloss.partition(";")[0].strip()  # Examples of its use follow.
            yield (
                f"{word.replace('_', ' ')}: {definition}",
                f"{part_of_speech}.{lexicographer_file}",
            )


def embed_sentences(sentences: list[str]) -> np.ndarray:
    """Return for each sentence the mean of its tokens' vectors, scaled to length 1."""
    tokenize, token_vectors = _sentence_model()
    tokens = tokenize(sentences)
    token_counts = np.array([len(sentence) for sentence in tokens])
    order = []
    means = []
    for count in np.unique(token_counts):  # Sentences of one length need no padding.
        members = np.flatnonzero(token_counts == count)
        batches = max(1, count * len(members) // BATCH_TOKENS)
        for batch in np.array_split(members, batches):
            order.append(batch)
            means.append(token_vectors(np.array([tokens[row] for row in batch])).mean(axis=1))
    embeddings = np.concatenate(means)[np.argsort(np.concatenate(order))]
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)


def _sentence_model() -> tuple[Callable[[list[str]], list], Callable[[np.ndarray], np.ndarray]]:
    """Download the model. Return functions from sentences to tokens, and from those to vectors."""
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession
    from tokenizers import Tokenizer, Truncation

    tokenizer = Tokenizer.from_file(hf_hub_download(SENTENCE_MODEL, "tokenizer.json"))
    tokenizer.truncation = Truncation(max_length=MOST_TOKENS)
    tokenizer.padding = None
    session = InferenceSession(hf_hub_download(SENTENCE_MODEL, "onnx/model_quantized.onnx"))

    def tokenize(sentences: list[str]) -> list[list[int]]:
        return [list(encoding.ids) for encoding in tokenizer.compile().encode_batch(sentences)]

    def token_vectors(tokens: np.ndarray) -> np.ndarray:
        inputs = {
            "input_ids": tokens,
            "attention_mask": np.ones_like(tokens),
            "token_type_ids": np.zeros_like(tokens),
        }
        return session.run(["last_hidden_state"], inputs)[0]

    return tokenize, token_vectors


def generate(path: Path, n: int, width: int) -> np.ndarray:
    """Write n rows to a .npy file, and return their classes.

    Ten overlapping Gaussian classes in 8 dimensions are bent into `width` dimensions, with a little
    noise in all of them. The rows are in random order.
    """
    random = np.random.default_rng(0)
    centers = random.normal(0, 1.6, (10, 8))
    bend = random.normal(0, 0.15, (8, width))
    classes = random.integers(0, 10, n, dtype=np.int8)
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (n, width)}
        np.lib.format.write_array_header_1_0(file, header)
        for part in np.array_split(classes, n // 100_000 + 1):
            latent = centers[part] + random.normal(size=(len(part), 8))
            rows = np.tanh((latent @ bend).astype("f4"))
            (rows + 0.01 * random.standard_normal(rows.shape, "f4")).tofile(file)
    return classes


def embedding_like(n: int, part_rows: int = 100_000) -> Iterator[np.ndarray]:
    """Yield in parts n rows of 384 features and length 1, about as hard to search as WordNet's.

    A row is one of 300 topics, plus a normal vector in 20 directions that are its topic's own among
    96, plus noise in all features. The rows are in random order.
    """
    random = np.random.default_rng(0)
    topics, shared, own, width = 300, 96, 20, 384
    centers = random.normal(0, 0.35, (topics, shared)).astype("f4")
    spreads = (random.random((topics, shared)).argsort() < own).astype("f4")
    rotation = np.linalg.qr(random.normal(size=(width, shared)))[0].T.astype("f4")
    for first in range(0, n, part_rows):
        topic = random.integers(topics, size=min(part_rows, n - first))
        latent = centers[topic] + spreads[topic] * random.standard_normal(
            (len(topic), shared), "f4"
        )
        rows = latent @ rotation + 0.1 * random.standard_normal((len(topic), width), "f4")
        yield rows / np.linalg.norm(rows, axis=1, keepdims=True)


def with_timestamps(n: int) -> np.ndarray:
    """Return 15 normal features, and the seconds since 1970 at a random moment of one year."""
    random = np.random.default_rng(0)
    return np.column_stack([random.normal(size=(n, 15)), 1.7e9 + 3.15e7 * random.random(n)])


def points_on_a_map(n: int) -> np.ndarray:
    """Return points in the plane, around 200 towns whose sizes and densities differ widely."""
    random = np.random.default_rng(0)
    sizes = random.lognormal(size=200)
    town = random.choice(200, n, p=sizes / sizes.sum())
    spreads = random.lognormal(-1, 0.7, (200, 1))
    return random.uniform(0, 100, (200, 2))[town] + spreads[town] * random.normal(size=(n, 2))


def draw_seeds(labels: np.ndarray, each: int = 10, seed: int = 0) -> np.ndarray:
    """Return the rows of `each` random seeds a class."""
    random = np.random.default_rng(seed)
    rows = (np.flatnonzero(labels == label) for label in np.unique(labels))
    return np.concatenate([random.choice(r, each, replace=False) for r in rows])


def write_seeds(path: Path, rows: np.ndarray, labels: np.ndarray) -> None:
    """Write the row numbers and the labels of some rows as TSV."""
    np.savetxt(path, np.column_stack([rows, labels[rows]]), "%d", "\t")


def tfidf_like(n: int, terms: int, length: int = 150) -> scipy.sparse.csr_array:
    """Return documents of about `length` words of Zipf's frequencies, half of them on a topic."""
    random = np.random.default_rng(0)
    rows = np.repeat(np.arange(n), random.lognormal(np.log(length) - 0.18, 0.6, n).astype(int) + 1)
    words = np.exp(random.uniform(0, np.log(terms), len(rows))).astype(np.int64)
    topical = random.random(len(rows)) < 0.5
    words[topical] = (words[topical] + random.integers(100, size=n)[rows[topical]] * 997) % terms
    x = scipy.sparse.csr_array((np.ones(len(rows), "f4"), (rows, words)), (n, terms))
    x.data *= np.log((n + 1) / np.bincount(x.indices, minlength=terms)[x.indices])
    return x


def number_nodes(nodes: np.ndarray) -> pa.Array:
    """Return ids under a billion, which say nothing of a node's community."""
    return pa.array(nodes * 2654435761 % 10**9)


def name_nodes(nodes: np.ndarray) -> pa.Array:
    """Return names such as user_1234567, which say as little."""
    return pc.binary_join_element_wise("user_", number_nodes(nodes).cast("string"), "")


def write_gzipped_tsv(shard: pa.Table, stem: Path) -> None:
    bare_tsv = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with gzip.open(stem.with_suffix(".tsv.gz"), "wb", 1) as file:
        pyarrow.csv.write_csv(shard, file, bare_tsv)


def write_parquet(shard: pa.Table, stem: Path) -> None:
    pyarrow.parquet.write_table(shard, stem.with_suffix(".parquet"), use_dictionary=False)


def write_edge_list(
    folder: Path,
    nodes: int,
    edges: int,
    communities: int,
    hub: int = 0,
    ids: Callable[[np.ndarray], pa.Array] = name_nodes,
    write_shard: Callable[[pa.Table, Path], None] = write_gzipped_tsv,
) -> None:
    """Write shards of 5 million edges in random order.

    Node i is in community i % `communities`, and so are nine in ten of its neighbors. One end of an
    edge is uniform, and the other follows a power law. The first `hub` edges all end at node 0.
    """
    random = np.random.default_rng(0)
    community_size = nodes // communities
    folder.mkdir()
    for start in range(0, edges, SHARD_EDGES):
        count = min(edges - start, SHARD_EDGES)
        sources = random.integers(nodes, size=count)
        stays_inside = random.random(count) < 0.9
        community = np.where(stays_inside, sources, random.integers(nodes, size=count))
        member = (community_size * random.random(count) ** 3).astype(int)
        targets = member * communities + community % communities
        spokes = np.arange(start, min(hub, start + count))
        sources[: len(spokes)] = spokes + 1
        targets[: len(spokes)] = 0
        shard = pa.table({"source": ids(sources), "target": ids(targets)})
        write_shard(shard, folder / f"part-{start}")
