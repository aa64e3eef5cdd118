"""Names that would be markup, a formula or a terminal's command."""

from support import cases, models

FILE = "=cmd|<img src=x onerror=alert(1)>[red]\x1b[2J.onnx"
TENSOR = '</td><script>alert(2)</script>"\n;=1+1 [link=x]\x1b]0;t\x07'


def model():
    return cases.renamed(models.mlp(), y=TENSOR)
