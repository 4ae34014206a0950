"""Reads an HTML report."""

from lxml import html


class Report:
    def __init__(self, path):
        self.find = html.fromstring(path.read_text("utf-8")).xpath
        self.text = self.find("string(//body)")

    def texts(self, xpath):
        return [_words(each) for each in self.find(xpath)]

    def table(self, kind):
        """The cells of every table of that class, without the headings."""
        rows = self.find(f"//table[contains(@class, '{kind}')]//tr[not(parent::thead)]")
        return [[_words(cell) for cell in row] for row in rows]

    def broken_links(self):
        targets = {f"#{name}" for name in self.find("//@id")}
        return [link for link in self.find("//@href") if link.replace("%25", "%") not in targets]


def _words(element):
    return " ".join(element.text_content().split())
