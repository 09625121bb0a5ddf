"""A bar chart of every figure that has a peer, as SVG."""

from html import escape

from benchmarks.figure import OUTPOST, Figure, times

_WIDTH, _BARS_AT, _LONGEST, _ROW = 760, 200, 340, 20
# It has its own background: an image can ask for the system's theme, but not for the page's.
_STYLE = """
svg{font:13px system-ui,sans-serif}text{fill:#1f2328}.title{font-weight:600}.note{fill:#59636e}
.page{fill:#fff}.ours{fill:#0969da}.peer{fill:#8c959f}line{stroke:#1f2328}
@media(prefers-color-scheme:dark){text{fill:#e6edf3}.note{fill:#9198a1}
.page{fill:#0d1117}.ours{fill:#4493f8}.peer{fill:#656c76}line{stroke:#e6edf3}}
"""


def draw(figures: list[Figure]) -> str:
    parts = ['<text class="note" x="16" y="24">Bars are medians, and lines the range.</text>']
    y = 24
    for figure in (each for each in figures if len(each.samples) > 1):
        y += _ROW + 14
        better = "longer" if figure.higher_is_better else "shorter"
        parts.append(
            f'<text x="16" y="{y}"><tspan class="title">{escape(figure.title)}</tspan>'
            f'<tspan class="note" dx="10">{better} is better</tspan></text>'
        )
        scale = _LONGEST / max(max(values) for values in figure.samples.values())
        for row in figure.rows():
            y += _ROW
            values = figure.samples[row.contender]
            low, high = (_BARS_AT + scale * pick(values) for pick in (min, max))
            lead = f"outpost {times(row.ratio)}" if row.ratio else ""
            parts.append(
                f'<text x="{_BARS_AT - 8}" y="{y}" text-anchor="end">{escape(row.contender)}</text>'
                f'<rect class="{"ours" if row.contender == OUTPOST else "peer"}" x="{_BARS_AT}" '
                f'y="{y - 11}" width="{max(scale * figure.median(row.contender), 1):.1f}" '
                f'height="14"/><line x1="{low:.1f}" x2="{high:.1f}" y1="{y - 4}" y2="{y - 4}"/>'
                f'<text x="{high + 8:.1f}" y="{y}">{escape(row.median)}'
                f'<tspan class="note" dx="10">{lead}</tspan></text>'
            )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y + 18}" '
        f'viewBox="0 0 {_WIDTH} {y + 18}" role="img"><title>outpost beside its peers</title>'
        f'<style>{_STYLE}</style><rect class="page" width="100%" height="100%" rx="6"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )
