from rewriting_harness import assert_declined, assert_same_after_fix, named, program


def layer(body):
    lines = "".join(f"        {line}\n" for line in body.split("\n"))
    return program(
        f"""
class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(5, 5)
        self.weight = nn.Parameter(torch.randn(3, 4, 5, 2))
        self.table = nn.ModuleList(nn.ModuleList(nn.Linear(5, 2) for _ in range(4)) for _ in range(3))

    def forward(self, x, left, right):
        a, b = self.embed(left), self.embed(right)
        n, m = a.size(0), b.size(0)
{lines}        return out


layer = Layer()
result = layer(torch.randn(6, 3, 4, 5), torch.randn(3, 5), torch.randn(4, 5))
(result.view(-1) * torch.randn(result.numel())).sum().backward()
"""
    )


def pairs(body, start="out = torch.zeros(n, m)", outer="i in range(n)", inner="j in range(m)", after=""):
    lines = "".join(f"\n        {line}" for line in body.split("\n"))
    return layer(f"{start}\nfor {outer}:\n    for {inner}:{lines}\n{after}")


DISTANCE = "(a[i] - b[j]).norm()"
CELL = f"out[i, j] = {DISTANCE}"
BATCHED = {"start": "out = x.new_zeros(x.size(0), 3, 4, 2)", "outer": "i in range(3)", "inner": "j in range(4)"}

FIXED = {
    "distance": (pairs(CELL), "torch.stack(cells)"),
    "chained index": (pairs(f"out[i][j] = {DISTANCE}"),),
    "transposed": (pairs(f"out[j, i] = {DISTANCE}", "out = torch.empty(m, n)"),),
    "temporaries": (pairs("gap = a[i] - b[j]  # signed\nout[i, j] = gap.abs().max()"), "# signed"),
    "sizes spelt otherwise": (pairs(CELL, "out = torch.zeros((len(a), b.shape[0]))"),),
    "sizes from the tensor": (pairs(CELL, outer="i in range(out.size(0))", inner="j in range(out.shape[1])"),),
    "shaped like another": (pairs(CELL, "g = a @ b.T\nn, m = g.shape\nout = torch.zeros_like(g)"),),
    "other dtype": (pairs(CELL, "out = torch.zeros(n, m, dtype=torch.float64)"),),
    "moved": (pairs(CELL, "out = torch.zeros(n, m).to(a.device)"),),
    "attribute": (pairs(f"self.out[i, j] = {DISTANCE}", "self.out = torch.zeros(n, m)", after="out = self.out"),),
    "enumerate": (pairs("out[i, j] = (u - v).norm()", outer="i, u in enumerate(a)", inner="j, v in enumerate(b)"),),
    "from one": (pairs("out[i - 1, j] = (a[i - 1] - b[j]).norm()", outer="i in range(1, n + 1)"),),
    "stepped": (
        pairs(
            "out[i, j // 2] = (a[i] - b[j : j + 2]).norm()", "out = torch.zeros(n, m // 2)", inner="j in range(0, m, 2)"
        ),
    ),
    "blocks": (
        pairs(
            "out[2 * i : 2 * i + 2, j * 5 : (j + 1) * 5] = a[i] * b[j - 1 :][:2].mean(0)",
            "out = torch.zeros(2 * n, m * 5)",
        ),
        "unflatten",
    ),
    "leading ellipsis": (pairs("out[..., i, j] = x[:, i, j] * a[i]", "out = torch.zeros(6, 5, n, m)"),),
    "flat index": (pairs(f"out[i * m + j] = {DISTANCE}", "out = torch.zeros(n * m)"),),
    "loop variable read afterwards": (pairs("out[i, j] = torch.dot(a[i], b[j])", after="out = out * i"), "stack"),
    "branches": (pairs(f"if i == j:\n    out[i, j] = 0\nelse:\n    {CELL}"),),
    "value with a leading one": (pairs("out[i, j] = self.embed(a[i : i + 1] * b[j])", "out = torch.zeros(n, m, 5)"),),
    "value that broadcasts": (pairs(CELL, "out = torch.zeros(n, m, 2)"),),
    "added to": (pairs(f"out[i, j] += {DISTANCE}", "out = torch.ones(n, m)"),),
    "summed over a third loop": (pairs("for k in range(5):\n    out[i, j] += (a[i, k] - b[j, k]).abs()"),),
    "two tensors": (
        pairs(
            f"{CELL}\nother[i, j] = (a[i] + b[j]).max()",
            "out = torch.zeros(n, m)\nother = torch.zeros(n, m)",
            after="out = out * other",
        ),
    ),
    "no rows": (pairs(CELL, "n = n - 3\nout = torch.zeros(n, m)", after="out = out.sum() + a"), "if cells:"),
    "table of modules": (pairs("out[:, i, j] = self.table[i][j](x[:, i, j])", **BATCHED),),
    "repeated table of modules": (
        layer(
            "out = torch.zeros(x.size(0), 3, 4, 2)\nfor sample in range(x.size(0)):  # each one\n"
            "    for i in range(3):\n        for j in range(4):\n"
            "            out[:, i, j, :] = self.table[i][j](x[:, i, j])"
        ),
        "# each one\n        for i in",
    ),
    "dot": (pairs("out[i, j] = torch.dot(a[i], b[j]) / 2"), 'torch.einsum("ik,jk->ij", a, b) / 2'),
    "dot of fewer rows": (pairs("out[i, j] = a[i].dot(b[j])", "m = 2\nout = torch.zeros(n, m)"), "a, b[:m])"),
    "sum of a product": (pairs("out[i, j] = (a[i] * b[j]).sum()"), "einsum"),
    "product with a mask": (pairs("out[i, j] = (a[i] * mask[j]).sum()", "mask = b > 0\nout = torch.zeros(n, m)"),),
    "matrix product": (pairs("for k in range(4):\n    out[i, j] += a[i, k] * b[j, k]"), "a[:, :4], b[:, :4]"),
    "matmul": (pairs("out[:, i, j] = x[:, i, j, :] @ self.weight[i, j]", **BATCHED), "einsum"),
    "matmul of unknown rank": (pairs("out[i, j] = a[i] @ b[j]"),),
    "broadcast": (
        pairs("out[i, j] = torch.tanh(u[i] - 2 * v[j])", "u, v = a.sum(1), b.sum(1)\nout = torch.zeros(n, m)"),
        "u[:n].reshape(n, 1)",
    ),
}

DECLINED = {
    "triangle": (pairs(CELL, inner="j in range(i)"), "cover"),
    "fewer rows": (pairs(CELL, outer="i in range(n - 1)"), "cover"),
    "every other column": (pairs(CELL, inner="j in range(0, m, 2)"), "cover"),
    "backwards": (pairs(CELL, inner="j in range(m - 1, -1, -1)"), "cover"),
    "skipped cells": (pairs(f"if i == j:\n    continue\n{CELL}"), "skip"),
    "conditional write": (pairs(f"if i != j:\n    {CELL}"), "cover"),
    "element reads another": (pairs(f"{CELL} + out[i, j - 1]"), "may be read"),
    "element read through a view": (pairs(f"{CELL} + row[0]", "out = torch.zeros(n, m)\nrow = out[0]"), "may be read"),
    "size rebound": (pairs(CELL, "out = torch.zeros(n, m)\nn = n - 1"), "cover"),
    "too few blocks": (pairs(f"out[i, 2 * j : 2 * j + 2] = {DISTANCE}", "out = torch.zeros(n, 3 * m)"), "cover"),
    "repeated loop that draws": (
        pairs(f"for _ in range(3):\n    {CELL} * torch.rand(())"),
        "something else",
    ),
    "repeated loop that refines": (pairs(f"for _ in range(3):\n    a = a.tanh()\n    {CELL}"), "something else"),
}


@named(FIXED)
def test_the_rewrite_gives_the_same_tensor_and_gradients(case):
    assert_same_after_fix(case[0], "TL301", *case[1:])


@named(DECLINED)
def test_what_cannot_be_shown_is_left_to_the_user(case):
    assert_declined(case[0], "TL301", case[1])
