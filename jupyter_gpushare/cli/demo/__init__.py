"""The demo, in a terminal or in JupyterLab."""
