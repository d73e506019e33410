#include "tools/command/html.h"

namespace memguard::command {

const std::string_view kPageStyle = R"css(
:root {
  color-scheme: light dark;
  --page: #f4f5f7; --card: #fff; --inset: #f6f7f9; --line: #d9dde3; --ink: #1b2028; --soft: #5b6573;
  --refused: #c62f35; --reported: #9a6200; --fixed: #187a4c; --on: #fff; --link: #1f5fc4; --mark: #fff3cd;
  --row: #2864d2; --block: #d4e3fa; --block-edge: #7fa3dc; --pinned: #e4dcf7; --pinned-edge: #a08dd6;
  --ended: #fbe3e3; --hatch: #c9ced6; --host: #eceef1;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #101318; --card: #191d24; --inset: #12161c; --line: #303743; --ink: #e4e8ee; --soft: #9aa5b4;
    --refused: #ff7b7f; --reported: #e8b04b; --fixed: #52c98d; --on: #101318; --link: #84b3ff; --mark: #3a3218;
    --row: #78a9ff; --block: #203757; --block-edge: #4a73ad; --pinned: #342b52; --pinned-edge: #7a67b8;
    --ended: #3d2226; --hatch: #3c4452; --host: #232933;
  }
}
* { box-sizing: border-box; }
body { margin: 0 auto; padding: 28px 20px 48px; max-width: 1060px; background: var(--page); color: var(--ink);
  font: 15px/1.5 -apple-system, "Segoe UI", "Liberation Sans", system-ui, sans-serif; overflow-wrap: anywhere; }
code, pre, .place { font: 13px/1.55 ui-monospace, "DejaVu Sans Mono", Menlo, Consolas, monospace; }
a { color: var(--link); text-decoration: none; }
a:hover { text-decoration: underline; }
h1 { margin: 0; font-size: 24px; line-height: 1.3; }
h2 { margin: 0; font-size: 18px; }
h3 { margin: 20px 0 6px; color: var(--soft); font-size: 12px; letter-spacing: .06em; text-transform: uppercase; }
p { margin: 6px 0; }
ul { margin: 6px 0; padding-left: 20px; }
.soft { color: var(--soft); font-weight: normal; }
.refused { --tone: var(--refused); } .reported { --tone: var(--reported); } .fixed { --tone: var(--fixed); }
.badge { padding: 2px 9px; border-radius: 10px; background: var(--tone); color: var(--on); font-size: 12px;
  font-weight: 600; white-space: nowrap; vertical-align: .12em; }
section { margin-top: 18px; padding: 18px 24px; border: 1px solid var(--line); border-radius: 8px; background: var(--card); }
section.finding { border-left: 4px solid var(--tone); }
section:target { outline: 2px solid var(--link); }
.title { display: flex; flex-wrap: wrap; gap: 2px 16px; justify-content: space-between; align-items: baseline; }
.scroll, figure { overflow-x: auto; }
table { width: 100%; margin-top: 6px; border-collapse: collapse; font-size: 14px; }
th { color: var(--soft); font-size: 12px; font-weight: 600; text-align: left; }
th, td { padding: 5px 16px 5px 0; vertical-align: baseline; }
td { border-top: 1px solid var(--line); }
th, .tight, .number { white-space: nowrap; }
.number { text-align: right; font-variant-numeric: tabular-nums; }
.message { margin: 12px 0; }
.message p { margin: 2px 0; }
pre { margin: 6px 0; padding: 8px 0; overflow-x: auto; border-radius: 6px; background: var(--inset); }
pre > span { display: block; padding: 0 12px; }
pre i { display: inline-block; width: 5ch; color: var(--soft); font-style: normal; user-select: none; }
pre .here { background: var(--mark); }
summary { cursor: pointer; }
details.more { margin-top: 8px; font-size: 14px; }
details.more > summary { color: var(--link); }
.stack { margin: 4px 0; padding-left: 32px; color: var(--soft); }
.stack li { font-size: 13px; }
.stack .own { color: var(--ink); }
.changed, .gone { color: var(--refused); }
.history { margin: 0; padding: 0; list-style: none; font-size: 14px; }
.history > li { position: relative; margin-left: 5px; padding: 0 0 8px 18px; border-left: 2px solid var(--line); }
.history > li:last-child { padding-bottom: 0; }
.history > li::before { content: ""; position: absolute; left: -6px; top: 6px; width: 10px; height: 10px;
  border-radius: 50%; background: var(--block-edge); }
.history > li.over::before { background: var(--refused); }
summary b { display: inline-block; min-width: 7.5em; font-weight: 600; }
summary::marker { color: var(--soft); font-size: 11px; }
.other { margin-top: 14px; color: var(--soft); font-size: 14px; }
.first { margin-top: 12px; font-size: 13px; }
.ranks { display: flex; flex-wrap: wrap; gap: 2px; margin: 8px 0; }
.ranks i { width: 12px; height: 12px; border-radius: 2px; background: var(--host); }
.ranks .hit { background: var(--tone); }
figure { margin: 14px 0 0; }
figcaption { margin-bottom: 4px; color: var(--soft); font-size: 14px; }
figcaption b { margin-right: 6px; color: var(--ink); }
figure svg { display: block; width: 100%; min-width: 680px; font-size: 12px; }
.patterns { position: absolute; width: 0; height: 0; }
#hatch path { stroke: var(--hatch); stroke-width: 1.5; }
text { fill: var(--ink); pointer-events: none; }
text.middle { text-anchor: middle; }
text.end, text.lane { text-anchor: end; }
text.note, text.lane { fill: var(--soft); }
text.halo { paint-order: stroke; stroke: var(--card); stroke-width: 6px; stroke-linejoin: round; }
text.on { fill: var(--on); font-weight: 600; }
text.fault { fill: var(--refused); font-weight: 600; }
rect.reserved { fill: url(#hatch); stroke: var(--hatch); }
rect.block { fill: var(--block); stroke: var(--block-edge); }
rect.locked { fill: var(--host); stroke: var(--refused); }
rect.pinned { fill: var(--pinned); stroke: var(--pinned-edge); }
rect.host { fill: var(--host); }
rect.nothing { fill: none; stroke: var(--hatch); stroke-dasharray: 3 3; }
rect.ended { fill: var(--ended); stroke: var(--refused); stroke-dasharray: 4 3; }
rect.row { fill: var(--row); stroke: var(--card); stroke-width: .5; }
rect.row.bad { fill: var(--refused); }
rect.span { fill: var(--row); opacity: .5; }
rect.beam { fill: var(--row); opacity: .28; pointer-events: none; }
rect.piece { fill: var(--fixed); stroke: var(--card); stroke-width: .5; }
rect.flat { stroke: none; }
rect.block.flat { fill: var(--block-edge); }
polyline { fill: none; }
polyline.axis { stroke: var(--hatch); }
polyline.pitch { stroke: var(--block-edge); }
polyline.fault { stroke: var(--refused); stroke-width: 1.5; }
polyline.missing { stroke-dasharray: 4 3; }
polyline.funnel { fill: var(--row); fill-opacity: .08; stroke: var(--row); stroke-opacity: .35; }
.band { --band: var(--hatch); } .band0 { --band: #3d7fe0; } .band1 { --band: #e8913a; } .band2 { --band: #2fa87a; }
.band3 { --band: #a674d9; } .band4 { --band: #d95f8d; } .band5 { --band: #b5a429; }
polyline.band { fill: var(--band); }
i.band { display: inline-block; width: 11px; height: 11px; border-radius: 2px; background: var(--band); }
footer { margin-top: 18px; color: var(--soft); font-size: 13px; }
@media print { body { background: none; } figure, tr { break-inside: avoid; } }
)css";

}  // namespace memguard::command
