import json

from orchestrator.commands import inspect
from tests.trainers.data.support import face_names, picture, write, write_faces
from trainers.data.reading.reader import ReadOptions


def inspected(capsys, path, labels=None, against=()):
    status = inspect.run(path, ReadOptions(labels=labels), against, as_json=True)
    return status, json.loads(capsys.readouterr().out)


def test_every_problem_is_listed_with_all_its_names(tmp_path, capsys):
    faces = write_faces(tmp_path / "faces", [*face_names(images=4), "B/a0/1.png", "A/stray.png"])
    broken = [f"A/a{person}/{n}.png" for person in (1, 2) for n in range(3)]
    for name in broken:
        write(faces / name, picture()[:60])
    other = write_faces(tmp_path / "other", ["b1/1.png", "x1/1.png"], seed=100)
    status, found = inspected(
        capsys, faces, write(tmp_path / "t.csv", "file,age\n1.png,a\n"), [other]
    )
    assert status == 2
    assert (found["format"], found["images"], found["identities"]) == ("folders", 19, 7)
    assert found["groups"] == {"A": 6, "B": 13} and found["pairs"] == 15 + 78
    assert found["left_out"] == {"skipped": {"A": 6, "B": 0}}
    names = [[name.split()[0] for name in problem["names"]] for problem in found["problems"]]
    assert names == [["A/stray.png"], broken, [], ["a0"], ["b1"]]
    assert found["overlap"] == {str(other): {"checked": True, "identities": ["b1"]}}
    assert inspect.run(faces, ReadOptions(), [], as_json=False) == 2
    assert "Error: 6 image(s)" in capsys.readouterr().out


def test_real_sets(real_data, capsys):
    status, found = inspected(capsys, real_data / "faces/test", against=[real_data / "orl"])
    assert (status, found["format"], found["pairs"]) == (0, "rfw", 1600)
    assert "could not be checked" in found["problems"][0]["message"]
    status, found = inspected(capsys, real_data / "containers/bin/py2_str_p2.bin")
    assert (status, found["images"], found["identities"], found["pairs"]) == (0, 40, None, 20)
