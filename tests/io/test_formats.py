"""Round trips, each format's corners, and damaged files."""

import gzip
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import latently as lt
from latently.io import elements, files
from tests.bayesnet.case import random_network

NAMED = [".bif", ".xmlbif", ".net", ".xdsl"]
pytestmark = pytest.mark.filterwarnings("ignore:UAI holds no names")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("networks")


@pytest.fixture(scope="module")
def read(folder):
    def load(extension, text, **options):
        path = folder / f"given{extension}"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return lt.load(path, **options)

    return load


def renamed(net, words):
    name = dict(zip(net.states_, words, strict=False))
    return lt.BayesianNetwork.from_params(
        states={name[n]: words[: len(labels)] for n, labels in net.states_.items()},
        parents={name[n]: [name[p] for p in some] for n, some in net.parents_.items()},
        tables={name[n]: table for n, table in net.tables_.items()},
    )


def assert_same(left, right):
    assert list(left.states_.items()) == list(right.states_.items())
    assert left.parents_ == right.parents_
    for name, table in left.tables_.items():
        assert_array_equal(table, right.tables_[name])


TRICKY = ["a b", "1,5", "(0, 5]", "é☃", "<&>", "table", "node", "a_b", "//", "%;{|}", "0", "x0"]
TRICKY += ["no\N{NO-BREAK SPACE}break", "👩\N{ZERO WIDTH JOINER}💻"]
WORDS = st.sampled_from(TRICKY) | st.text(max_size=4) | st.text('a "\\%/*;,()_', max_size=4)


@pytest.mark.parametrize("extension", [*NAMED, ".bif.gz"])
@settings(max_examples=80)
@given(st.integers(0, 999), st.lists(WORDS, min_size=4, max_size=4, unique=True))
def test_a_round_trip_is_exact_or_refused_by_name(folder, extension, seed, words):
    net, path = renamed(random_network(seed, count=4), words), folder / f"trip{extension}"
    try:
        lt.save(net, path)
    except ValueError as error:
        refusal = str(error)
    else:
        return assert_same(lt.load(path), net)
    assert any(f"cannot hold {word!r}" in refusal for word in set(words) - set(TRICKY))
    return None


def test_uai_keeps_the_numbers_and_says_that_it_drops_the_names(folder):
    net = random_network(0)
    with pytest.warns(UserWarning, match="UAI holds no names"):
        lt.save(net, folder / "n.uai")
    assert_same(lt.load(folder / "n.uai"), renamed(net, list(range(7))))


def test_a_refused_save_leaves_the_old_file(folder):
    (path := folder / "old.bif").write_text("old")
    with pytest.raises(ValueError, match="BIF cannot hold"):
        lt.save(renamed(random_network(0, count=4), ['"', "b", "c", "d"]), path)
    assert path.read_text() == "old"
    with pytest.raises(ValueError, match=r"must end in .* \.bif"):
        lt.load(folder / "n.txt")
    with pytest.raises(TypeError, match="holds a BayesianNetwork"):
        lt.save(lt.KMeans(), path)


@pytest.mark.parametrize("extension", [*NAMED, ".uai"])
@settings(max_examples=150)
@given(st.floats(0, 1), st.integers(0, 12), st.text('01-e.,;(){}<>/"%x \n', max_size=3))
def test_a_damaged_file_is_sound_or_refused_by_line(folder, read, extension, place, cut, junk):
    lt.save(random_network(2, count=3), folder / f"whole{extension}")
    text = (folder / f"whole{extension}").read_text()
    start = int(place * len(text))
    try:
        net = read(extension, text[:start] + junk + (text[start + cut :] if cut < 12 else ""))
    except ValueError as error:
        refusal = str(error)
    else:
        assert len(net.states_) == 3 or cut == 12
        return assert_allclose(net.probability({}), 1)
    assert 1 <= int(re.search(r", line (\d+): ", refusal)[1]) <= text.count("\n") + 4
    return None


BIF = """network "n" { property a = "x;y"
}
variable A { type discrete [2] { a0, a1 }; } /* a
comment */ variable B { type discrete[2] {b0 b1}; property url http://x.y; }
probability (A) { table 0.5, 0.5; }
probability (B | A) {
%s
}"""


def test_bif_defaults_comments_and_rounding(read):
    for rows in (
        "default 0.2, 0.8;\n(a0) 0.9, 0.1;",
        '("a1" /* ) */) .2 /* ; */ 8e-1; // x\n(a0) 0.9009 0.1001;',
        "table /* b0 */ 0.9 0.2 // b1\n 0.1 0.8;",
    ):
        assert_allclose(read(".bif", BIF % rows).tables_["B"], [[0.9, 0.1], [0.2, 0.8]])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("(a0) 0.9, 0.1;", "line 6: The row of 'B' given A=a1 is missing"),
        ("(a0) 0.9, 0.1;\n(a1) 1, 0.5;", "line 8: The row of 'B' given A=a1 sums to 1.5"),
        ("(a0) 0.9, 0.1;\n(a0) 1, 0;", "line 8: The row of 'B' given A=a0 is given twice"),
        ("(a0) 0.9;\n(a1) 0.1, 1, 0;", "line 7: 'B' needs 2 numbers"),
        ("(a0) 0.9, 0.1;\n(a1) 1, O;", "line 8: 'O' is not a number"),
        ("(a0) 0.9, 0.1;\n(a2) 1, 0;", "line 8: 'A' has no state 'a2'"),
        ("(a0) 0.9, 0.1;\n(a1 a0) 1, 0;", "line 8: A row needs a state for each of"),
        ("(a0) 0.9, 0.1;\n(a1) 1_0, 0;", "line 8: '1_0' is not a number"),
        ("(a0) 1 0;\nproperty p;\n(a1) 1 1;", "line 9: .* A=a1 sums to 2"),
        ("(a1) 1 0;\ntable 1 1 0 0;", "line 8: .* A=a1 is given twice"),
        ("(a0) 1 0;\nrows", "line 8: Did not expect 'rows'"),
        ("(a0) 1 0;\n(a1) 1 0", "line 8: Did not expect .* semicolon"),
        ("default nan 1;", "line 7: .* holds nan"),
    ],
)
def test_bad_rows_are_named(read, rows, message):
    with pytest.raises(ValueError, match=message):
        read(".bif", BIF % rows)


def test_a_comment_may_stand_between_any_two_words_of_a_bif_file(read):
    words = """network n { } variable A { type discrete [ 2 ] { y , n } ; }
    variable B { type discrete [ 1 ] { b } ; } probability ( A ) { table .3 , .7 ; }
    probability ( B | A ) { ( y ) 1 ; default 1 ; }""".split()  # noqa: SIM905
    for comment in (' /* (n) 0; } "\n| */ ', ' // (n) 0; } " |\n'):
        assert_same(read(".bif", comment.join(words)), read(".bif", " ".join(words)))


def test_numbers_that_repeat_are_read_and_checked_alike(read):
    text = "BAYES 1 8 1 1 0 8 .1 .1 .1 .1 .1 .1\n%s"
    assert read(".uai", text % ".3 .1").tables_[0].tolist() == [0.1] * 6 + [0.3, 0.1]
    with pytest.raises(ValueError, match="line 2: 'x' is not a number"):
        read(".uai", text % "x x")


def test_hugin_classes_and_numbered_states(read):
    text = """class c { node_size = (1 2);
    discrete node A { states = ("" ""); subtype = interval; state_values = (0 1 inf); }
    potential (A |) { model_data = (if (1 == 2, 3, 4)); data = (0.25 % x;
    0.75); } }"""
    assert read(".net", text).marginals() == {"A": {"0 - 1": 0.25, "1 - inf": 0.75}}


def test_hugin_states_without_quotation_marks(read):
    text = "node A { states = (yes no ); } potential (A) { data = (1 0); }"
    assert read(".net", text).states_ == {"A": ["yes", "no"]}


def xdsl(node):
    return f"""<smile><nodes><cpt id="A"><state id="a"/><state id="b"/><state id="c"/>
    <probabilities>0.2 0.3 0.5</probabilities></cpt>{node}</nodes></smile>"""


def test_xdsl_deterministic_and_noisy_max_nodes(read):
    head = '<state id="y"/><state id="n"/><parents>A</parents>'
    node = f'<deterministic id="B">{head}<resultingstates>n y n</resultingstates></deterministic>'
    assert_array_equal(read(".xdsl", xdsl(node)).tables_["B"][:, 0], [0, 1, 0])
    body = "<strengths>1 2 0</strengths><parameters>.8 .2 .4 .6 0 1 .5 .5</parameters>"
    noisy = read(".xdsl", xdsl(f'<noisymax id="B">{head}{body}</noisymax>'))
    assert_allclose(noisy.tables_["B"][:, 1], 0.5 * np.array([1, 0.2, 0.6]))


@pytest.mark.parametrize(
    ("extension", "text", "message"),
    [
        (".xdsl", xdsl('<decision id="D"/>'), "line 2: 'D' is a decision node"),
        (".net", "net {}\ncontinuous node X {}", "line 2: 'X' is a continuous node"),
        (".net", "net {}\nutility U {}", "line 2: 'U' is a utility node"),
        (".net", 'node X {states = ("a");}\npotential (X) {}', "line 2: .* has no data"),
        (
            ".xml",
            '<BIF><NETWORK><VARIABLE TYPE="utility"><NAME>U</NAME></VARIABLE></NETWORK></BIF>',
            "utility",
        ),
        (
            ".xml",
            '<!DOCTYPE BIF [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><BIF>&b;</BIF>',
            "entity 'a'",
        ),
        (".xml", '<!DOCTYPE BIF [<!ENTITY a SYSTEM "other.xml">]><BIF>&a;</BIF>', "entity 'a'"),
        (".xml", '<!DOCTYPE BIF SYSTEM "other.dtd"><BIF>&a;</BIF>', "entity 'a'"),
        (".xml", "<BIF>" * 99, "nested 64 deep"),
        (".uai", "BAYES 1 999999999999 1 1 0", "number of states"),
        (".uai", "MARKOV 1 2 2 1 0 1 0 2 1 1 2 1 1", "Undirected"),
        (".uai", "BAYES 2 1 1 2\n2 0 1\n2 1 0\n1 1 1 1", "line 3: .* cycle"),
        (".bif", b"\n\xe9", "line 2: The text is not utf-8"),
        (".bif", "", "declares no variable"),
        (".bif.gz", "plain", "gzip"),
        (".bif.gz", gzip.compress(b"network n {}", mtime=0)[:-9], "gzip"),
    ],
)
def test_what_cannot_be_read_is_refused(read, extension, text, message):
    with pytest.raises(ValueError, match=message):
        read(extension, text)


def test_sizes_are_bounded(read, monkeypatch):
    names = [f"v{place}" for place in range(50)]
    text = "".join(f"variable {name} {{ type discrete [2] {{a, b}}; }}" for name in names)
    with pytest.raises(lt.TooLargeError, match="49 parents"):
        read(".bif", f"{text} probability ({' '.join(names)}) {{ default 0.5 0.5; }}")
    monkeypatch.setattr(files, "MOST_BYTES", 2**20)
    with pytest.raises(lt.TooLargeError, match="1 MiB"):
        read(".bif.gz", gzip.compress(b" " * 2**21))


def test_xml_is_bounded_in_depth_and_in_elements(read, monkeypatch):
    def nested(depth):
        return xdsl("").replace("</smile>", "<a>\n" * depth + "</a>" * depth + "</smile>")

    assert list(read(".xdsl", nested(63)).states_) == ["A"]
    for depth in (64, 100_000):
        with pytest.raises(ValueError, match=r"line 65: .* nested 64 deep"):
            read(".xdsl", nested(depth))
    monkeypatch.setattr(elements, "MOST_ELEMENTS", 9)
    with pytest.raises(ValueError, match=r"line 4: .* 9 elements"):
        read(".xdsl", nested(5))


def test_xml_faults_have_their_line_in_any_case_of_letters(read):
    text = """<Bif><Network><Variable Type="nature"><Name>A</Name>
    <Outcome>y<!-- or -->es</Outcome><VALUE> no </VALUE></Variable>
    <Definition><For>A</For>
    %s</Definition></Network></Bif>"""
    assert read(".xml", text % "<Table>1 0</Table>").states_ == {"A": ["yes", "no"]}
    for table, message in [
        ("", "line 3: <definition> must have one <table>; it has 0"),
        ("<Table/>\n<Table/>", "line 5: .* it has 2"),
        ("<Table/>", "line 4: 'A' needs 2 numbers"),
        ("<Table>1\n<b/>0</Table>", "line 5: Did not expect <b> in <table>"),
        ("<Table>1\nx</Table>", "line 5: 'x' is not a number"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(".xml", text % table)


def test_another_encoding_can_be_given(read):
    text = (BIF % "default 1 0;").replace("b0", "é").encode("cp1252")
    assert read(".bif", text, encoding="cp1252").states_["B"] == ["é", "b1"]


def test_xdsl_from_pyagrum_warns_of_its_order_of_parents(folder, read):
    def as_pyagrum(most_parents):
        lt.save(random_network(0, most_parents=most_parents), folder / "ours.xdsl")
        comment = "?>\n<!-- This network was created by pyAgrum 3.3.1 for any purpose you want -->"
        return (folder / "ours.xdsl").read_text().replace("?>", comment)

    read(".xdsl", as_pyagrum(1))
    with pytest.warns(UserWarning, match="pyAgrum.*reverse"):
        read(".xdsl", as_pyagrum(3))


@pytest.mark.parametrize("extension", [*NAMED, ".uai"])
def test_files_as_other_programs_store_them(folder, read, extension):
    lt.save(random_network(1), path := folder / f"plain{extension}")
    expected, text = lt.load(path).marginals(), path.read_text().replace("\n", "\r\n")
    wide = "\ufeff" + text.replace("UTF-8", "UTF-16")
    for content, encoding in [
        (text.encode("utf-8-sig"), None),
        (text.encode("utf-8-sig"), "utf-8"),
        (wide.encode("utf-16-le"), None),
        (wide.encode("utf-16-be"), None),
        (gzip.compress(text.encode()), None),
    ]:
        assert read(extension.upper(), content, encoding=encoding).marginals() == expected
