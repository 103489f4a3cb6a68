"""The text of a PDF holds what a reader sees on its pages."""

import io
from pathlib import Path

import pytest
from PIL import Image

from haltline.documents import pdf
from haltline.protocol.faults import Faulted

SAMPLES = Path(__file__).parent / "samples"


def sample(name):
    return (SAMPLES / name).read_bytes()


def test_a_pdf_that_only_restricts_copying_is_read_and_one_with_a_password_is_not():
    restricted, plain = pdf.read(sample("restricted.pdf")), pdf.read(sample("invoice.pdf"))
    assert (restricted.is_restricted, plain.is_restricted) == (True, False)
    assert restricted.pages == plain.pages
    with pytest.raises(Faulted, match="is encrypted"):
        pdf.read(sample("encrypted.pdf"))


@pytest.mark.parametrize("name", ["scan.pdf", "restricted.pdf"])
def test_a_page_is_drawn_the_same_every_time(name):
    splitter = pdf.Splitter()
    picture = splitter.picture(sample(name), 1)
    assert picture == splitter.picture(b"", 1) == splitter.picture(sample(name), 1)
    splitter.close()
    image = Image.open(io.BytesIO(picture.data))
    assert picture.name == {"PNG": "page-1.png", "JPEG": "page-1.jpg"}[image.format]
    assert max(image.size) == 1568
    assert image.convert("L").getextrema()[0] < 100
