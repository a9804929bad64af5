"""Text, HTML and figures. The statistics that they show come from `balancekit.diagnostics`."""
