"""A warning for counts in which a sample's number of reads gives its label away."""

from kernelweave._checks import warn
from kernelweave._data.layout import Layout

_SIGNIFICANCE = 0.01


def warn_if_depth_predicts(layout: Layout) -> None:
    """Say so of each table of counts whose depths the layout found to follow the labels."""
    for table in layout.counts:
        p_value = table.shares.p_value
        if p_value is None or p_value >= _SIGNIFICANCE:
            continue
        if table.shares.depth is None:
            remedy = (
                "Its rows show no whole reads to thin, so their zeros may still tell the depth."
            )
        else:
            remedy = "Its deeper rows are thinned, so that depth is not taken for a finding."
        warn(
            f"{table.name} has row totals that alone predict the label (p = {p_value:.1g}), as "
            f"when classes are sequenced to different depths. {remedy} Check that the samples were "
            "otherwise treated alike."
        )
