"""Getting the lessons to learners: copies, JupyterLab and the installation check."""
