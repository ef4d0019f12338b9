import gzip

import numpy as np
import pandas as pd
import pytest

from analysis.errors import InputError
from analysis.io import text_lists, text_table
from analysis.score_files.column_roles import ColumnFlags
from analysis.score_files.read import read_systems

ROWS = 120
_random = np.random.default_rng(0)
MATED = np.arange(ROWS) % 3 == 0
SCORES = _random.normal(0.6 * MATED, 0.1)
LEFT = _random.integers(0, 20, ROWS)
RIGHT = np.where(MATED, LEFT, (LEFT + 2) % 20)
TABLE = pd.DataFrame(
    {
        "score": SCORES,
        "label": MATED.astype(int),
        "group": np.array(["EU", "Türkiye"])[LEFT % 2],
        "id1": [f"{person:03d}" for person in LEFT],
        "id2": [f"{person:03d}" for person in RIGHT],
    }
)
PLAIN = TABLE.to_csv(index=False)
LINES = PLAIN.splitlines(keepends=True)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that these small files go through both readers, as large ones do."""
    monkeypatch.setattr(text_lists, "_FIRST_BLOCK", 600)
    monkeypatch.setattr(text_lists, "_BLOCK", 600)


@pytest.fixture
def read(tmp_path):
    def read(content, name="scores.csv", distance=False, **choice):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        flags = ColumnFlags([choice.pop("score")] if "score" in choice else [], **choice)
        (pairs,) = read_systems(tmp_path / name, flags, distance=distance).values()
        return pairs

    return read


def labelled(mated, other):
    return TABLE.assign(label=np.where(MATED, mated, other))


def with_line(number, text):
    return "".join([*LINES[: number - 1], text + "\n", *LINES[number - 1 :]])


SAVED = {
    "plain": PLAIN,
    "no last line end": PLAIN.rstrip(),
    "Excel's UTF-8": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16 with tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "doubled line ends": PLAIN.replace("\n", "\r\r\n"),
    "decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "spaces": PLAIN.replace(",", "  "),
    "padded": PLAIN.replace(",", " , "),
    "padded quotes": TABLE.to_csv(index=False, quoting=1).replace(",", ", "),
    "trailing separators": PLAIN.replace("\n", ",,\n"),
    "title": "Scores, run 2\n\n" + PLAIN,
    "blank row": with_line(90, ",,,,"),
    "joined files": with_line(90, LINES[0].strip()),
    "Windows-1252": PLAIN.encode("cp1252"),
    "R's write.table": TABLE.rename(index=str).to_csv(sep=" ", index_label=False, quoting=2),
    "index": TABLE.to_csv(),
    "notes over two lines": TABLE.assign(note='a "b"\nc'),
    "upper case": TABLE.rename(columns=str.upper),
    "flags": labelled("TRUE", "False"),
    "words": labelled("Genuine", "impostor"),
    "signs": labelled("1.0", "-1.0"),
    "no label": TABLE.drop(columns="label"),
    "Parquet": labelled(True, False).assign(vector=[[0.5]] * ROWS).to_parquet(),
    "Parquet of text": TABLE.astype(str).astype({"group": "category"}).to_parquet(),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_every_way_of_saving_reads_the_same(read, content):
    pairs = read(content)
    np.testing.assert_array_equal(pairs.scores, SCORES)
    np.testing.assert_array_equal(pairs.mated, MATED)
    np.testing.assert_array_equal(pairs.group, LEFT % 2)
    np.testing.assert_array_equal(pairs.identities, [LEFT, RIGHT])
    assert (pairs.group_names, pairs.warnings) == (("EU", "Türkiye"), ())


@pytest.mark.parametrize(
    ("name", "slow"),
    [("plain", 1), ("decimal commas", 1), ("trailing separators", 1), ("blank row", 2)],
)
def test_only_the_first_block_and_odd_ones_take_the_slow_reader(read, monkeypatch, name, slow):
    calls, tolerant = [], text_table.TextTable._split
    monkeypatch.setattr(
        text_table.TextTable, "_split", lambda *given: calls.append(1) or tolerant(*given)
    )
    read(SAVED[name])
    assert len(calls) == slow < len(SAVED[name]) // 1200


def test_a_packed_file_is_read_unless_it_is_cut_off(read):
    packed = gzip.compress(PLAIN.encode())
    np.testing.assert_array_equal(read(packed, "scores.csv.gz").scores, SCORES)
    with pytest.raises(InputError, match="ended before"):
        read(packed[:-20], "scores.csv.gz")


@pytest.mark.parametrize("line", [3, 100])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("nan,1,EU,002,002", "has no finite score"),
        (",1,EU,002,002", "has no finite score"),
        ("-inf,1,EU,002,002", "has no finite score"),
        ("failed,1,EU,002,002", "has 'failed' in column 'score'"),
        ("0.5,maybe,EU,002,002", "has 'maybe' in the label column"),
        ("0.5,-1,EU,002,004", "has '-1' in the label column"),
        ("0.5,1,EU,002", "has no identity in column 'id2'"),
        ("0,5,1,EU,002,002", "has 6 values"),
    ],
)
def test_a_bad_row_is_named_by_its_line(read, line, row, message):
    with pytest.raises(InputError, match=f"scores.csv: line {line + 2} {message}"):
        read("Title\n\n" + with_line(line, row))


@pytest.mark.parametrize(
    ("content", "choice", "message"),
    [
        (TABLE.rename(columns={"score": "old"}).assign(new=SCORES), {}, "old, new.*--score"),
        (TABLE.assign(distance=-SCORES), {}, "score, distance.*--score"),
        (TABLE.drop(columns="score"), {}, "no column looks like scores"),
        (TABLE.assign(match=1), {}, "label, match.*--label"),
        (TABLE[["score", "group"]], {}, "--label.*--identity"),
        (TABLE.rename(columns={"group": "race"}).assign(sex="F"), {}, "race, sex.*cross"),
        (TABLE, {"groups": ["grup"]}, "Did you mean 'group'"),
        (TABLE, {"identity": "group"}, "each end of a pair"),
        (TABLE[MATED], {}, "no non-mated pair"),
        (TABLE, {"groups": ["id1"]}, "no non-mated pair has both ends in one group"),
        (TABLE.assign(score=1 - SCORES), {}, "seems to hold distances. Pass --distance"),
        (TABLE, {"distance": True}, "seems to hold similarities"),
        (
            TABLE.assign(score=np.where(LEFT > 30, 0, np.nan)).to_parquet(),
            {},
            "row 1 has no finite",
        ),
        (PLAIN.encode() + b"0.5,1,T\xfcrkiye,1,1", {}, "garbled|mixes encodings"),
        ("1 7 7 1 0.9\n2 7 8 0 0.1\n", {}, "shape of bob's files"),
        (TABLE.assign(group_of_other=TABLE["group"]), {}, "--group 'group,group_of_other'"),
        (TABLE.assign(fold=range(ROWS)), {}, "120 folds, and the limit is 100"),
        (pd.concat([TABLE] * 2).assign(group=range(240)), {}, "240 values.*at most 200"),
        (
            pd.concat([TABLE] * 2).assign(a=np.arange(240) % 20, b=np.arange(240) // 20),
            {"groups": ["a", "b"]},
            "240 groups, and the limit is 200",
        ),
        (LINES[0], {}, "no rows"),
        ("", {}, "empty"),
        (b"PAR1 cut short", {}, "scores.csv"),
    ],
)
def test_what_is_unclear_is_refused_with_the_fix(read, content, choice, message):
    with pytest.raises(InputError, match=message):
        read(content, **choice)


def test_distances_are_negated_and_a_system_at_chance_is_not_refused(read):
    np.testing.assert_array_equal(read(TABLE.assign(score=-SCORES), distance=True).scores, SCORES)
    named = TABLE.rename(columns={"score": "L2 distance"})
    assert read(named.assign(**{"L2 distance": -SCORES})).is_distance
    assert "despite its name" in read(named).warnings[0]
    nearly = read(TABLE.assign(score=np.where(np.arange(ROWS) == 0, 0.25, 0.5)))
    assert not nearly.is_distance and "seems to hold distances" in nearly.warnings[0]


BFW = """\
,fold,p1,p2,label,id1,id2,att1,att2,vgg16,resnet50,a1,a2,g1,g2,e1,e2
0,1,a.jpg,b.jpg,1,4,4,asian_males,asian_males,0.7,0.6,AM,AM,M,M,A,A
1,1,a.jpg,c.jpg,0,4,5,asian_males,asian_males,0.2,0.1,AM,AM,M,M,A,A
2,2,a.jpg,d.jpg,0,4,6,asian_males,asian_females,0.3,0.2,AM,AF,M,F,A,A
3,2,e.jpg,f.jpg,1,7,7,white_males,white_males,0.9,0.8,WM,WM,M,M,W,W
4,2,e.jpg,a.jpg,0,7,4,white_males,asian_males,0.1,0.3,WM,AM,M,M,W,A
"""


@pytest.mark.parametrize(
    ("groups", "names", "scores"),
    [
        ([], ("AM", "WM"), [0.6, 0.1, 0.8]),
        (["e", "g"], ("A/M", "W/M"), [0.6, 0.1, 0.8]),
        (["e1"], ("A", "W"), [0.6, 0.1, 0.2, 0.8]),
        (["g2,g1"], ("M",), [0.6, 0.1, 0.8, 0.3]),
    ],
)
def test_bfw_is_read_within_groups(read, groups, names, scores):
    pairs = read(BFW, score="resnet50", groups=groups)
    assert (pairs.group_names, pairs.scores.tolist()) == (names, scores)
    assert pairs.warnings[0].startswith(f"{5 - len(scores)} of 5 pairs (0 mated) are left out")
    assert pairs.folds[:3].tolist() == [0, 0, 1] and pairs.columns.identity == ("id1", "id2")


@pytest.mark.parametrize(
    "content",
    [
        "probe_reference_id,probe_subject_id,bio_ref_reference_id,bio_ref_subject_id,score\r\n"
        "a_1,1,a_2,1,-0.25\r\nb_1,01,a_2,1,-0.75\r\n",
        "# claimed real probe score\n1 1 a_1 -0.25\n1 01 b_1 -0.75\n",
        "1 model 1 a_1 -0.25\n1 model 01 b_1 -0.75\n",
    ],
)
def test_bobs_files_are_mated_where_the_subjects_are_equal_as_text(read, content):
    pairs = read(content)
    assert (pairs.scores.tolist(), pairs.mated.tolist()) == ([-0.25, -0.75], [True, False])


def test_groups_ignore_case_and_pairs_without_one_are_counted(read):
    pairs = read(with_line(2, "0.5,1,türkiye,003,003") + "0.5,1,,002,002\n")
    assert pairs.group_names == ("EU", "Türkiye") and len(pairs.scores) == ROWS + 1
    (warning,) = pairs.warnings
    assert warning.startswith("1 of 122 pairs (1 mated) are left out because they have no group")
    assert len(read(PLAIN, groups=["none"]).group_names) == 1


def test_labels_win_over_identities_that_contradict_them(read):
    pairs = read(with_line(7, "0.5,1,EU,002,004\n0.9,0,EU,002,002"))
    np.testing.assert_array_equal(np.equal(*pairs.identities), pairs.mated)
    assert "in 2 pair(s), first in line 7" in pairs.warnings[0]
    of_images = read(TABLE.assign(id1=range(ROWS), id2=range(ROWS, 2 * ROWS)))
    assert of_images.identities is None and "not taken for identities" in of_images.warnings[0]


@pytest.mark.parametrize("gap", ["NA", "n/a", "#N/A", "NaN", "NULL", "-"])
def test_a_missing_value_is_no_group_and_no_person(read, gap):
    pairs = read(with_line(50, f"0.5,1,{gap},002,002"))
    assert pairs.group_names == ("EU", "Türkiye") and pairs.warnings[0].startswith("1 of 121")
    with pytest.raises(InputError, match="line 50 has no identity"):
        read(with_line(50, f"0.5,1,EU,{gap},{gap}"))


def test_one_person_or_group_in_two_spellings_is_one(read):
    spelled = TABLE.drop(columns="label").assign(id1=LEFT, id2=RIGHT.astype(float))
    spelled.loc[:20, "group"] = spelled["group"].str.normalize("NFD").str.upper()
    pairs = read(spelled)
    np.testing.assert_array_equal(pairs.mated, MATED)
    assert pairs.group_names == ("EU", "Türkiye")


@pytest.mark.parametrize("other", ["group2", "group.1", "Group_B", "ref_group"])
def test_a_second_column_of_groups_is_the_other_images(read, other):
    theirs = TABLE["group"].mask(TABLE.index % 12 == 1, "Peru")
    pairs = read(TABLE.assign(**{other: theirs}))
    assert len(pairs.scores) == ROWS - 10 and "different groups" in pairs.warnings[0]


@pytest.mark.parametrize("lines", [(11,), (11, 12), (11, 90), (100,)])
def test_a_stray_quote_swallows_no_rows(read, lines):
    rows = [f"{line.strip()},ok" for line in LINES]
    for line in lines:
        rows[line - 1] = rows[line - 1].replace(",ok", ',"tilted')
    with pytest.raises(InputError, match=f"line {lines[0]} opens a quote"):
        read("\n".join(rows))


NOISY = TABLE.assign(score=np.random.default_rng(1).normal(0.3 * MATED, 0.1))
DECIDED = NOISY["score"] > 0.15


@pytest.mark.parametrize(
    "table",
    [
        NOISY.assign(label=DECIDED),
        NOISY[["score", "group"]].assign(label=DECIDED),
        NOISY[["score", "group"]].assign(same=NOISY["score"] > 0.1 + 0.1 * (LEFT % 2)),
        NOISY[["group"]].assign(distance=1 - NOISY["score"], label=DECIDED),
        TABLE[["score"]].assign(match=MATED),
        TABLE[["score", "label"]].assign(actual=np.where(MATED | (LEFT == 3), "Yes", "No")),
    ],
)
def test_the_systems_decisions_are_not_taken_for_the_truth(read, table):
    with pytest.raises(InputError, match=r"the system's decisions.*--label"):
        read(table)
    named = next(name for name in ("label", "same", "match") if name in table)
    assert "without a single error" in read(table, label=named).warnings[-1]


def test_a_flawless_system_is_audited(read):
    assert "without a single error" in read(TABLE[["score", "label"]]).warnings[0]
    assert read(NOISY[["score", "label"]].assign(decision=DECIDED)).warnings == ()


@pytest.mark.parametrize(
    "header",
    [
        "groupA,groupB,subjectA,subjectB",
        "raceLeft,raceRight,idLeft,idRight",
        "probeRace,galleryRace,probeSubject,gallerySubject",
    ],
)
def test_camel_case_headers_name_the_two_ends_of_a_pair(read, header):
    pairs = read(f"score,{header}\n0.9,EU,EU,1,1\n0.1,EU,EU,1,2\n0.8,US,US,3,3\n0.2,US,US,3,4\n")
    assert pairs.group_names == ("EU", "US")
    assert pairs.mated.tolist() == [True, False, True, False]


def test_a_point_among_decimal_commas_is_not_taken_for_one(read):
    rows = ["0,75;1", "0,25;0"] * 100
    pairs = read("\n".join(["score;label", *rows, *["1.234;1"] * 200]))
    assert set(pairs.scores) == {0.25, 0.75, 1234}
