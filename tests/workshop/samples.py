"""Small lessons for the tests of editions and copies."""

from nbformat import v4

SOLUTION = "<details><summary>Solution</summary>\n\n```python\nanswer = 42\n```\n\nWhy.\n</details>"


def tagged(make_cell, source, tag):
    return make_cell(source, metadata={"tags": [tag]})


def lesson():
    output = v4.new_output("stream", text="spoiler\n")
    cells = [
        v4.new_markdown_cell("# Café → [next](02_second.ipynb)"),
        v4.new_code_cell("print('hello')", outputs=[output], execution_count=1),
        tagged(v4.new_code_cell, 'answer = ...\n\ncheck("01.1", answer)', "exercise"),
        tagged(v4.new_markdown_cell, "<details>Think.</details>", "hint"),
        tagged(v4.new_markdown_cell, SOLUTION, "solution"),
    ]
    return v4.new_notebook(cells=cells, metadata={"widgets": {"state": {}}})
