"""From the cycles of each contender to ratios, tables, the chart and the pages of the manual."""
