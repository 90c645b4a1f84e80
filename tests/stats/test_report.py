"""What the page and the notebook's tables hold. tests/interop opens the page in a browser."""

import html.parser

import pyarrow as pa
import pytest

import arrow_tfr as tfr
from pictures import MARKUP, pets


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


def test_markup_stays_text(path):
    tfr.write_table(
        pa.table({MARKUP: [MARKUP]}), path, schema=tfr.Schema([tfr.Field(MARKUP, "string", doc=MARKUP)])
    )
    profile, dataset = tfr.profile(path), tfr.open_dataset(path)
    shown = [value._repr_html_() for value in (profile, dataset, dataset.schema)]
    for page in map(Page, [profile.to_html(), profile.to_html(baseline=profile), *shown]):
        assert MARKUP in page.text
        assert "img" not in page.tags
        assert page.tags.count("script") == ("html" in page.tags)


def test_pictures_and_their_placeholders(path):
    pytest.importorskip("PIL")
    pets(path)
    for text, pictures in ((tfr.profile(path).to_html(), 6), (tfr.open_dataset(path)._repr_html_(), 3)):
        page = Page(text)
        assert (page.tags.count("img"), page.text.count("too large"), "(dog)" in page.text) == (
            pictures,
            2,
            True,
        )
