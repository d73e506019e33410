"""The HTML report: what its drawings show, and what a real browser makes of it."""

import json
import subprocess
from html.parser import HTMLParser

import pytest
from command_support import (
    FIXTURE,
    finding,
    frame,
    job_records,
    log_bytes,
    memguard,
    record,
    record_grid,
)
from harness import tool

MARKUP = "\"'><script>document.title='owned'</script><img src=x onerror=alert(1)></svg></title>&amp;"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text, self.figures = [], "", []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))
        if tag == "figure":
            self.figures.append([])
        if tag == "rect":
            self.figures[-1].append(dict(attrs))

    def handle_data(self, data):
        self.text += data


def spans(figure, style, over):
    """The boxes of one style, as (start, width) in units of 1/`over` of the drawing's width."""
    boxes = [box for box in figure if box["class"] == style]
    return [
        (round((float(b["x"]) - 84) / 856 * over, 1), round(float(b["width"]) / 856 * over, 1)) for b in boxes
    ]


def html_of(*args, **keywords):
    done = memguard("report", "--format", "html", *args, **keywords)
    assert done.returncode == 1, done.stderr
    return done.stdout


def hostile_log():
    stack = [frame(MARKUP, MARKUP, 1, MARKUP)]
    spot = dict(kind=MARKUP, address="0x1000", size=64, state=MARKUP, access=MARKUP, made=stack, ended=stack)
    end = dict(base="0x1000", claimed=MARKUP, memory=MARKUP)
    detail = dict(message=[MARKUP], stack=stack, python=stack, runtime_call=MARKUP, ranges=[spot])
    detail |= dict(
        transfer=dict(width=64, destination=end), pieces=[dict(step=MARKUP, width=64, destination="0x1000")]
    )
    holder = spot | {"count": 1, "bytes": 4}
    timeline = dict(sites=[holder], samples=[dict(time=1, total=4, bytes=[4])])
    usage = dict(peaks=[dict(bytes=4, holders=[holder])], timeline=timeline)
    records = [
        record("process", program=MARKUP, mode=MARKUP, host=MARKUP),
        *(finding(n, n, MARKUP, MARKUP, **detail) | {"call": MARKUP + str(n)} for n in range(3)),
        record("warning", message=MARKUP),
        record("memory", call=MARKUP, stack=stack, holders=[holder], others=[dict(program=MARKUP)]),
        record("summary", held=[holder], signal=MARKUP, **usage),
    ]
    return log_bytes(records)


def in_browser(html, folder, *flags):
    (folder / "page.html").write_text(html)
    command = [
        tool("chromium"),
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        f"--user-data-dir={folder}/profile",
    ]
    # Nothing but the page is to be loaded.
    command += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command += [*flags, "--dump-dom", (folder / "page.html").as_uri()]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout


def test_a_sparse_copy_is_drawn_to_scale():
    source = Page(html_of("--rule", "sparse-span", FIXTURE)).figures[0]
    assert spans(source, "reserved", 6) == [(0, 6)]
    assert spans(source, "block", 6) == [(0, 1), (2, 1), (4, 1)]
    assert spans(source, "row", 6) == spans(source, "piece", 6) == [(0, 0), (2, 0)]


def test_an_overrun_is_drawn_from_the_allocations_end():
    page = Page(html_of("--rule", "out-of-bounds", FIXTURE))
    assert spans(page.figures[1], "block", 1200)[0][1] == pytest.approx(400, abs=1)
    assert spans(page.figures[1], "row bad", 12) == [(4, 8)]
    assert "800 B too many" in page.text


def test_an_overrun_stays_wrong_inside_a_neighbour():
    blocks = [dict(kind="plain", address=hex(at), size=100, state="live") for at in (1000, 1200)]
    copy = dict(width=400, destination=dict(base=hex(1000), memory="plain"))
    page = Page(html_of(stdin=log_bytes([finding(transfer=copy, ranges=blocks, address=hex(1100))])))
    assert spans(page.figures[0], "row bad", 4) == [(1, 3)]


@pytest.mark.parametrize(("kind", "memory"), [("block", "plain"), ("block", "mapping"), ("heap", "pageable")])
def test_an_overrun_of_a_block_is_drawn_from_its_end(kind, memory):
    blocks = [dict(kind=kind, address=hex(at), size=100, state="live") for at in (1000, 1100)]
    pool = [dict(kind=memory, address=hex(1000), size=400, state="live")] if kind == "block" else []
    copy = dict(width=400, destination=dict(base=hex(1000), memory=memory))
    page = Page(html_of(stdin=log_bytes([finding(transfer=copy, ranges=pool + blocks, address=hex(1100))])))
    assert spans(page.figures[0], "row bad", 4) == [(1, 3)] and "300 B too many" in page.text


def test_freed_memory_is_drawn_with_its_history():
    page = Page(html_of("--rule", "use-after-free", FIXTURE))
    assert spans(page.figures[0], "ended", 4) == [(0, 4)]
    assert spans(page.figures[0], "row bad", 4) == [(1, 1)]
    assert "allocated at" in page.text and "freed at" in page.text


def test_many_rows_are_zoomed_in_on(tmp_path):
    page = Page(html_of(record_grid(tmp_path, "tall")[0]))
    assert len(spans(page.figures[0], "row", 1)) == 10
    assert "200 rows" in page.text and "all of it" in page.text


def test_blocks_that_the_log_leaves_out_are_not_drawn_as_missing():
    blocks = [dict(kind="mapping", address=hex(4096 * n), size=2048, state="live") for n in range(1, 129)]
    whole = dict(kind="reservation", address="0x1000", size=4096 * 1000, state="live")
    copy = dict(width=1024, height=1000, destination=dict(base="0x1000", pitch=4096, memory="mapping"))
    detail = dict(transfer=copy, ranges=[whole, *blocks], ranges_omitted=871, address=hex(4096 * 500))
    page = Page(html_of(stdin=log_bytes([finding(rule="unmapped", **detail)])))
    assert len(spans(page.figures[0], "row bad", 1)) == 1 and "leaves out these blocks" in page.text


def test_padding_that_was_taken_for_data_is_drawn(tmp_path):
    page = Page(html_of("--rule", "pitch-ignored", record_grid(tmp_path, "padded")[0]))
    assert spans(page.figures[0], "host", 5)[1:] == [(row + 0.5, 0.5) for row in range(5)]


def test_memory_is_plotted_in_bands_to_scale():
    sites = [
        dict(kind="plain", device=0, count=1, bytes=512, made=[frame(name)]) for name in ("leak", "weights")
    ]
    samples = [dict(time=0, total=512, bytes=[0, 256]), dict(time=10**6, total=1024, bytes=[512, 256])]
    summary = record(
        "summary", peaks=[dict(device=0, bytes=1024)], timeline=dict(sites=sites, samples=samples)
    )
    page = Page(html_of(stdin=log_bytes([finding(), summary])))
    bands = {one["class"]: one["points"].split() for tag, one in page.elements if tag == "polyline"}

    def levels(band):
        return [round((200 - float(bands[band][at].split(",")[1])) / 190 * 1024) for at in (2, 4)]

    assert [levels(band) for band in ("band band0", "band band1", "band")] == [
        [0, 512],
        [256, 768],
        [512, 1024],
    ]
    assert "Device 0 peaked at 1 KiB" in page.text and "leak" in page.text


def test_the_page_fetches_and_runs_nothing():
    page = Page(html_of(stdin=log_bytes(job_records())))
    for tag, attributes in page.elements:
        assert tag not in ("script", "link", "img", "iframe") and "src" not in attributes
        assert attributes.get("href", "#").startswith("#")
    assert "ranks 0-63, 12,800 times" in page.text


def test_markup_in_names_stays_text_in_a_browser(tmp_path):
    page = Page(in_browser(html_of(stdin=hostile_log()), tmp_path))
    assert not [
        tag for tag, attributes in page.elements if tag in ("script", "img") or "onerror" in attributes
    ]
    assert page.text.count(MARKUP) > 30 and len(page.figures) == 3


# The page allows no script, so the test takes that rule out before it adds its own.
MEASURE = """<script>
const faults = [];
if (document.documentElement.scrollWidth > innerWidth) faults.push('the page scrolls sideways');
for (const svg of document.querySelectorAll('figure svg')) {
  const frame = svg.getBoundingClientRect();
  const labels = [...svg.querySelectorAll('text')].map(t => [t.textContent, t.getBoundingClientRect()]);
  labels.forEach(([text, a], i) => {
    if (a.left < frame.left - 1 || a.right > frame.right + 1 || a.bottom > frame.bottom + 1)
      faults.push(`${text} is cut off`);
    for (const [other, b] of labels.slice(0, i))
      if (a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom)
        faults.push(`${text} covers ${other}`);
  });
}
document.body.dataset.measured = JSON.stringify({faults, labels: document.querySelectorAll('text').length});
</script>"""


@pytest.mark.parametrize("width", [1280, 520])
def test_no_label_covers_another_in_a_browser(width, tmp_path):
    html = html_of(record_grid(tmp_path, "column", "tall", "hole", "overrun", "stale", "padded")[0])
    html = html.replace("Content-Security-Policy", "x").replace("</body>", MEASURE + "</body>")
    page = Page(in_browser(html, tmp_path, f"--window-size={width},900"))
    measured = json.loads(dict(page.elements)["body"]["data-measured"])
    assert measured["faults"] == [] and measured["labels"] > 50
