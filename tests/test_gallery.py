"""`ctlc examples`, and the lexer on the gallery's specs."""

import pytest
from pygments.token import Comment, Error, Keyword, Name, Number, Operator, String
from samples import ROOT

import ctlc
from ctlc import gallery
from ctlc.lexer import CtlLexer

SPECS = sorted((ROOT / "specs").glob("*.ctl"))


def test_every_spec_is_listed_with_its_comment(call):
    status, out, _ = call("examples")
    assert status == 0 and all(f"\n{spec.stem} " in f"\n{out}" and gallery.first_comment(spec) for spec in SPECS)
    assert "pendulum Hold a pendulum upright" in " ".join(out.split())


def test_a_copy_never_overwrites(call, tmp_path):
    copy = tmp_path / "pendulum.ctl"
    assert call("examples pendulum") == (0, "wrote pendulum.ctl\n", "")
    assert copy.read_bytes() == (ROOT / "specs" / "pendulum.ctl").read_bytes()
    copy.write_text("mine")
    (tmp_path / "link.ctl").symlink_to("nowhere")
    for line in ("examples pendulum.ctl", "examples heston -o pendulum.ctl", "examples heston -o link.ctl"):
        status, _, err = call(line)
        assert status == 2 and "already exists" in err
    assert copy.read_text() == "mine" and not (tmp_path / "nowhere").exists()
    assert call("examples pendulum -o new/folder")[0] == 0 and (tmp_path / "new/folder/pendulum.ctl").exists()
    assert "cannot write" in call("examples heston -o pendulum.ctl/inside")[2]
    assert "did you mean pendulum" in call("examples pendulm")[2]


def test_a_copy_brings_its_data(tmp_path, monkeypatch):
    (spec := tmp_path / "gallery" / "fit.ctl").parent.mkdir()
    spec.write_text('param a = csv("a.csv", "a")\nstate x = a[0]\nhorizon 1\nnext x = x\nreport y = x')
    spec.with_name("a.csv").write_text("a\n3\n4\n")
    monkeypatch.setattr(gallery, "examples", lambda: {"fit": spec})
    (tmp_path / "a.csv").write_text("mine")
    with pytest.raises(ctlc.SpecError, match="a.csv already exists"):
        gallery.copy_example("fit", tmp_path)
    assert not (tmp_path / "fit.ctl").exists()
    assert [file.name for file in gallery.copy_example("fit", tmp_path / "new")] == ["fit.ctl", "a.csv"]


@pytest.mark.parametrize("text", [*(spec.read_text("utf-8") for spec in SPECS), "x = $ # a\n\n(\n'", "a\r\nb"], ids=len)
def test_the_lexer_loses_nothing(text):
    tokens = list(CtlLexer().get_tokens_unprocessed(text))
    assert "".join(value for _, _, value in tokens) == text
    assert all(text.startswith(value, start) for start, _, value in tokens)
    assert any(kind is Error for _, kind, _ in tokens) == ("$" in text)


def test_a_word_is_a_keyword_only_in_its_place():
    text = 'cost running = exp(cost) + f(exp,\n state) if 1e-3 else csv("a#b")  # why\nhorizon steps steps 5\n'
    words = [(value.strip(), kind) for kind, value in CtlLexer().get_tokens(text) if value.strip(" \n(),=+")]
    assert words == [
        *[("cost", Keyword), ("running", Keyword), ("exp", Name.Builtin), ("cost", Name), ("f", Name.Function)],
        *[("exp", Name), ("state", Name), ("if", Operator.Word), ("1e-3", Number), ("else", Operator.Word)],
        *[("csv", Name.Builtin), ('"a#b"', String), ("# why", Comment.Single)],
        *[("horizon", Keyword), ("steps", Name), ("steps", Keyword), ("5", Number)],
    ]
