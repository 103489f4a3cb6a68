"""A web page gives what a browser shows, and only an extraction is given that in place of the markup."""

import codecs

import pytest
from lab import Says, gives, reply
from project import brief, question, rows
from shown import words

import haltline
from haltline.documents import read
from haltline.protocol.faults import Faulted

PAGE = "<title>Tab</title><p><b>Customer</b> pays fees &amp;\n   taxes.<script>track()</script>"


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        (PAGE, "Customer pays fees & taxes."),
        ("<p>tw<b>ice</b> a_b *c* <a href='x'>link</a><p>next<br>line<!-- no -->", "twice a_b *c* link\n\nnext\nline"),
        ("Pay in <s>30</s>60 days", "Pay in [struck out: 30]60 days"),
        ("<style>.was{text-decoration:line-through}</style><i class=was>30</i>25", "[struck out: 30]25"),
        ("$250<sup>1</sup> H<sub>2</sub>O 10<span style='vertical-align: super'>6</span>", "$250^(1) H_(2)O 10^(6)"),
        ("<style>.x{display:none}</style>a<p class=x>b<i>c</i><p hidden>d</p><template>e</template>", "a"),
        ("<label><input type=checkbox checked>yes</label><input type=radio>no", "[ticked] yes [not ticked] no"),
        ("Name<input value=Oak><input type=hidden value=token>", "Name Oak"),
        ("Land<select><option>Norway<option selected>Chile</select>", "Land Chile"),
        ("<ol start=3 type=a><li><p>c</p><li value=9>i<ul><li>in</ul></ol>", "c. c\n\ni. i\n\n- in"),
        ("<ol reversed><li>b<li>a</ol>", "2. b\n\n1. a"),
        ("<table><tr><td rowspan=2>a<td>1<br>2<tr><td>3<tr><td colspan=2>b</table>", "| a | 1 2 |\n| | 3 |\n| b | |"),
        ("<table><tr><td>Hi<td><table><tr><td>1<td>2</table></table>", "Hi\n\n| 1 | 2 |"),
        ("<div style='display:flex'><span>12</span><span>34</span></div>", "12 34"),
        ("a<img alt='a logo'><img width=1 height=1>b<svg><text>7</text></svg>", "a [picture: a logo] b [picture: 7]"),
        ("a<iframe src=b></iframe>", "a [not shown: embedded content]"),
        ("<math><mfrac><mn>1</mn><mn>2</mn></mfrac></math> tablet", "(1)/(2) tablet"),
        ("x<math><mmultiscripts><mn>1</mn><mn>2</mn></mmultiscripts></math>", "x[not shown: part of a formula]"),
        ("<p>a</p><pre>b\n  c</pre>", "a\n\nb\n  c"),
        ("<font>" * 600 + "deep", "deep"),
    ],
    ids=lambda value: value[:30],
)
def test_a_page_gives_what_a_browser_shows(markup, text):
    assert read("a.html", markup.encode()).pages == [text]


@pytest.mark.parametrize(
    "data",
    [
        "<p>40 € für".encode(),
        codecs.BOM_UTF8 + "<p>40 € für".encode(),
        "<p>40 € für".encode("utf-16"),
        "<p>40 € für".encode("cp1252"),
        "<meta charset=iso-8859-1><p>40 € für".encode("cp1252"),
        "<meta http-equiv=Content-Type content='text/html; charset=windows-1252'>\r\n<p>40 €\r\nfür".encode("cp1252"),
    ],
)
def test_each_way_of_saving_gives_the_same_text(data):
    assert read("a.HTM", data).pages == ["40 € für"]


@pytest.mark.parametrize(
    ("data", "said"),
    [
        ("<meta charset=utf-8><p>für".encode("cp1252"), "Save it as UTF-8"),
        (b"<div id=app></div><img src=a.png><script>render()</script>", "save it as a PDF"),
        (b"PK\3\4\0\0", "is not a web page"),
    ],
)
def test_a_page_that_cannot_be_read_is_refused_with_the_cause(data, said):
    with pytest.raises(Faulted, match=said):
        read("a.html", data)


def test_a_style_sheet_elsewhere_is_not_fetched(lab, tmp_path):
    (tmp_path / "hide.css").write_text("p {display: none}")
    links = f"<link rel=stylesheet href='{lab.url('openai')}/a.css'><link rel=stylesheet href='{tmp_path}/hide.css'>"
    assert read("a.html", f"{links}<p>shown".encode()).pages == ["shown"]


@pytest.mark.parametrize(
    ("made", "is_source"),
    [
        (question("a", context_files=["site/"]), False),
        (question("a", context_files=["site/"], documents="source"), True),
        (rows({"files": "site/*", "split": {"chars": 500}}), False),
        (rows({"files": "site/*", "split": {"chars": 500}}, documents="source"), True),
        (brief("a", context_files=["site/a.html"]), True),
        (brief("a", allowed_files=["site/a.html"], output_schema={"type": "object"}), True),
    ],
)
def test_only_an_extraction_is_shown_the_text(project, lab, made, is_source):
    project.write("site/a.html", PAGE)
    project.plan(made)
    lab.on(made["id"], Says(reply()))
    haltline.run()
    (seen,) = lab.seen()
    assert ("<b>" in words(seen), "Customer pays fees & taxes." in words(seen)) == (is_source, not is_source)


def test_asking_for_the_source_lifts_a_halt(project, lab):
    project.write("a.html", PAGE)
    lab.on("a", Says("Sure."), gives({}))
    for way, state in (("auto", "halted"), ("text", "halted"), ("source", "done")):
        project.plan(question("a", context_files=["a.html"], documents=way))
        assert haltline.run().state == state
