import pytest
from rewriting_harness import assert_declined, assert_same_after_fix, findings, named, program


def growing(body, start="rows = torch.zeros(0, 3)", header="for n in range(count)", name="rows", count=6):
    lines = [*start.split("\n"), f"{header}:", *(f"    {line}" for line in body.split("\n")), f"return {name}"]
    function = "def build(count, owner):\n" + "".join(f"    {line}\n" for line in lines)
    return program(function, f"result = build({count}, nn.Identity())\n")


PIECE = "torch.randn(2, 3)"
GROW = f"rows = torch.cat([rows, {PIECE}])"
NAMED = f"piece = {PIECE}\n"
FIRST = "if {}:\n    rows = piece\nelse:\n    rows = torch.cat((rows, piece), dim=1)"

SAFE = {
    "empty seed": (growing(GROW), "rows = [torch.zeros(0, 3)]\n", "rows.append(torch.randn(2, 3))"),
    "seed with rows": (growing(GROW, "rows = torch.ones(1, 3)"),),
    "seed that promotes integers": (growing("rows = torch.cat([rows, torch.randperm(n)])", "rows = torch.tensor([])"),),
    "legacy seed": (growing(f"rows = torch.cat([rows, {PIECE}], 1)", "rows = torch.Tensor()"),),
    "no iterations": (growing(GROW, count=0),),
    "no iterations along a second dimension": (
        growing(f"rows = torch.cat([rows, {PIECE}], 1)", "rows = torch.tensor([])", count=0),
    ),
    "prepended": (growing(f"rows = torch.cat([{PIECE}, rows])"), "insert(0, "),
    "piece over several lines": (
        growing("rows = torch.cat([rows,\n                  torch.randn(\n                      2,\n  3)])"),
        "rows.append(torch.randn(2, 3))",
    ),
    "two pieces": (growing(f"rows = torch.cat([rows, {PIECE}, torch.ones(1, 3) * n])"),),
    "continue and break": (growing(f"if n == 1:\n    continue\n{GROW}\nif n == 4:\n    break"),),
    "nested loops": (growing(f"for k in range(n):\n    {GROW}"),),
    "while loop": (growing(f"{GROW}\ncount -= 1", header="while count"),),
    "reshaped": (growing("rows = torch.cat([rows, torch.randn(3).unsqueeze(0)])"), "unsqueeze(0))"),
    "last dimension": (growing(f"rows = torch.cat([rows, {PIECE}], dim=-1)", "rows = torch.ones(2, 1)"),),
}

UNSAFE = {
    "None seed": (
        growing(NAMED + FIRST.format("rows is None"), "rows = None"),
        "torch.cat(rows, dim=1) if rows else None",
    ),
    "None seed and no iterations": (growing(NAMED + FIRST.format("rows is None"), "rows = None", count=0),),
    "None seed in an expression": (
        growing(NAMED + "rows = torch.cat([rows, piece]) if rows is not None else piece", "rows = None"),
    ),
    "first iteration": (growing(NAMED + FIRST.format("n == 0"), "pass"),),
    "vstack": (growing("rows = torch.vstack([rows, torch.randn(3)])", "rows = torch.zeros(3)"),),
    "vstack and no iterations": (
        growing("rows = torch.vstack([rows, torch.randn(3)])", "rows = torch.zeros(3)", count=0),
    ),
    "seed that may be None": (
        growing(NAMED + FIRST.format("rows is None"), "rows = torch.ones(2, 1) if count > 9 else None"),
    ),
    "seed that is another's": (growing(GROW, "kept = {'a': torch.ones(1, 3)}\nrows = kept['a']"),),
    "dimension in a variable": (
        growing(f"rows = torch.cat([rows, {PIECE}], axis)", "axis = 0\nrows = torch.ones(1, 3)"),
    ),
    "count that starts later": (
        growing(NAMED + FIRST.format("n == 0"), "rows = torch.ones(2, 1)", "for n in range(*(2, 9))"),
    ),
    "counter that an inner loop takes": (
        growing("for n in range(2):\n    " + NAMED + FIRST.format("n == 0"), "rows = torch.ones(2, 1)"),
    ),
    "reused buffer": (
        growing("at += 1\nrows = torch.cat([rows, at])", "at = torch.zeros(1, 3)\nrows = at * 2"),
        "at.clone()",
    ),
    "buffer under another name": (
        growing("same = at\nat.add_(1)\nrows = torch.cat([rows, same])", "at = torch.zeros(1, 3)\nrows = at * 2"),
    ),
    "changed after the cat": (growing(NAMED + "rows = torch.cat([rows, piece])\npiece[0] = 0"),),
    "filled before the cat": (growing(NAMED + "piece[0] = n\nrows = torch.cat([rows, piece])"), "append(piece)"),
    "filled again by an inner loop": (
        growing(NAMED + "for k in range(9):\n    piece[0] = k\n    rows = torch.cat([rows, piece])"),
    ),
    "data replaced": (growing(NAMED + "rows = torch.cat([rows, piece])\npiece.data = piece.data * 2"),),
    "changed through a list": (
        growing(
            NAMED + "rows = torch.cat([rows, piece])\nseen += [piece]\nfor each in seen:\n    each.mul_(2)",
            "rows, seen = torch.zeros(0, 3), []",
        ),
    ),
    "changed by a helper": (
        growing(NAMED + "rows = torch.cat([rows, piece])\nwipe(piece)").replace(
            "def build", "def wipe(x):\n    x.zero_()\ndef build"
        ),
    ),
    "buffer that a generator refills": (
        growing("rows = torch.cat([rows, piece])", header="for piece in readings()").replace(
            "def build",
            "def readings():\n    at = torch.zeros(1, 3)\n    for _ in range(9):\n        at += 1\n        yield at\n"
            "def build",
        ),
    ),
    "last step of a temporary": (
        growing("out = owner(torch.randn(9, 2, 3))\nrows = torch.cat([rows, out[-1]])"),
        "out[-1].clone()",
    ),
    "changed by an activation": (growing(NAMED + "rows = torch.cat([rows, piece])\nnn.ReLU(inplace=True)(piece)"),),
    "view of a larger tensor": (growing("rows = torch.cat([rows, torch.randn(50, 3)[:1]])"), "[:1].clone()"),
    "attribute": (
        growing(f"owner.rows = torch.cat([owner.rows, {PIECE}])", "owner.rows = torch.zeros(0, 3)", name="owner.rows"),
    ),
    "another first piece": (
        growing(f"if rows is None:\n    rows = torch.ones(1, 3)\nelse:\n    {GROW}", "rows = None"),
    ),
    "flag for the first piece": (
        growing(
            NAMED + "if first:\n    rows = piece\n    first = False\nelse:\n    rows = torch.cat([rows, piece])",
            "first = True",
        ),
    ),
    "test of the length": (growing(NAMED + FIRST.format("len(rows) == 0"), "rows = []"), "if rows:"),
    "test of the size": (growing(NAMED + FIRST.format("not rows.numel()"), "rows = torch.empty(0)"),),
    "test of the size and no iterations": (
        growing(NAMED + FIRST.format("rows.shape[0] == 0"), "rows = torch.tensor([])", count=0),
    ),
    "test of the size in an expression": (
        growing(NAMED + "rows = torch.cat([rows, piece]) if rows.size(0) > 0 else piece"),
    ),
    "test of the size, and another first piece": (
        growing(f"if len(rows) == 0:\n    rows = torch.ones(1, 3)\nelse:\n    {GROW}"),
    ),
}

DECLINED = {
    "loop with an else": (growing(GROW).replace("    return", "    else:\n        count = 0\n    return"), "else"),
    "dimension that varies": (growing("rows = torch.cat([rows, torch.ones(0)], n % 2)"), "dimension"),
    "test of the size, on a seed with rows": (
        growing(NAMED + FIRST.format("len(rows) == 0"), "rows = torch.ones(2, 1)"),
        "start empty",
    ),
    "converted result": (growing(f"{GROW}.half()"), "converted"),
    "one converted result of two": (growing(f"{GROW}\n{GROW}.half()"), "converted"),
    "entry of a dict": (
        growing(f"kept['a'] = torch.cat([kept['a'], {PIECE}])", "kept = {'a': torch.zeros(0, 3)}", name="kept['a']"),
        "dict",
    ),
    "graph that the cat drops": (
        growing("out = nn.Linear(3, 3)(torch.ones(2, 3))\nwith torch.no_grad():\n    rows = torch.cat([rows, out])"),
        "turns grad off",
    ),
    "both ends": (growing(f"rows = torch.cat([{PIECE}, rows, {PIECE}])"), "both ends"),
    "attribute and an early return": (
        growing(f"owner.rows = torch.cat([owner.rows, {PIECE}])\nif n > 3:\n    return 0", "pass", name="1"),
        "other code can see",
    ),
    "interrupted loop": (
        program(f"""
        rows = torch.zeros(0, 3)
        try:
            while True:
                {GROW}
        except KeyboardInterrupt:
            print(rows)
        """),
        "exception",
    ),
    "piece that may not fit": (growing(f"try:\n    {GROW}\nexcept RuntimeError:\n    pass"), "`try`"),
    "seed that is the reused buffer": (
        growing("at += 1\nrows = torch.cat([rows, at])", "at = torch.zeros(1, 3)\nrows = at"),
        "in place",
    ),
}


@pytest.mark.parametrize(
    ("case", "is_safe"),
    [(case, table is SAFE) for table in (SAFE, UNSAFE) for case in table.values()],
    ids=[*SAFE, *UNSAFE],
)
def test_the_rewrite_gives_the_same_tensor_and_is_safe_only_for_fresh_pieces(case, is_safe):
    assert_same_after_fix(case[0], "TL302", *case[1:])
    assert [each.fix.safe for each in findings(case[0]) if each.code == "TL302"] == [is_safe]


@named(DECLINED)
def test_what_cannot_be_shown_is_left_to_the_user(case):
    assert_declined(case[0], "TL302", case[1])


@pytest.mark.parametrize(
    ("seed", "switch", "result"),
    [
        ("nn.Linear(3, 3)(torch.ones(1, 3)) * 2", "no_grad", "torch.tensor(rows.requires_grad)"),
        ("torch.ones(1, 3, requires_grad=True)", "enable_grad", "torch.tensor(rows.is_leaf)"),
        ("torch.ones(1, 3, requires_grad=True)", "enable_grad", "(rows.sum().backward(), rows.grad)[1]"),
        ("torch.randn(3, 8).t()", "enable_grad", "torch.randn_like(rows)"),
    ],
)
def test_a_loop_that_never_runs_leaves_the_seed_itself(seed, switch, result):
    loop = f"    with torch.{switch}():\n        for n in range(count):\n            {GROW}\n"
    source = program(f"def build(count):\n    rows = {seed}\n{loop}    return {result}\n", "result = build(0)\n")
    assert_same_after_fix(source, "TL302", "if len(rows) > 1 else rows[0]")


def test_gradients_flow_through_the_pieces():
    text = program("""
        cell = nn.RNNCell(3, 3)
        h, states = torch.zeros(2, 3), torch.tensor([])
        for x in torch.randn(8, 2, 3):
            h = cell(x, h)
            states = torch.cat([states, h.unsqueeze(1)], 1)
        result = states.square().sum()
        result.backward()
    """)
    assert_same_after_fix(text, "TL302", "states.append(h.unsqueeze(1))")


def test_comments_stay_with_the_loop():
    text = program(f"""
        result = torch.zeros(0, 3)

        # gather
        for n in range(9):
            result = torch.cat([result, {PIECE}])  # two more
            # done
    """)
    assert_same_after_fix(text, "TL302", "[result]\n# gather\nfor n", "# two more\n    # done\nresult = ")


@pytest.mark.parametrize(
    "start",
    ["rows: torch.Tensor = torch.zeros(0, 3)", "rows = torch.zeros(0, 3)\nowner.peek = lambda: rows"],
    ids=["annotated", "seen by a closure"],
)
def test_a_variable_that_must_stay_a_tensor_gets_a_list_beside_it(start):
    text = growing(GROW, start).replace("return rows", "return rows.clone()")
    assert_same_after_fix(text, "TL302", "rows_parts = [rows]", "del rows_parts")


def test_indices_into_a_changing_tensor_are_not_cloned():
    text = growing("at[n] = 1\nrows = torch.cat([rows, at.nonzero()])", "at, rows = torch.zeros(9), torch.zeros(0, 1)")
    assert_same_after_fix(text, "TL302", "rows.append(at.nonzero())")


def test_a_seed_that_is_read_before_the_loop_stays_a_tensor():
    assert_same_after_fix(growing(GROW, "rows = torch.ones(1, 3)\ncount += rows.numel()"), "TL302", "rows = [rows]")


EVALUATE = """
def evaluate(model, loader):
    scores = {seed}
    labels = {seed}
    for batch in loader:
        x, y = batch["x"], batch["y"].to("cpu")
        with torch.no_grad():
            out = model(x)
{body}
    return scores, labels

result = evaluate(nn.Linear(3, 2), [dict(x=torch.randn(2, 3), y=torch.rand(2)) for _ in range({count})])
"""
APPENDED = """
            out = model(x)
        scores.append(out)
        labels.append(y)
"""


def test_outputs_and_labels_are_collected_as_people_write_it():
    body = "        scores = torch.cat((scores, out))\n        labels = torch.cat((labels, y))"
    text = program(EVALUATE.format(seed="torch.tensor([])", body=body, count=9))
    ending = "    scores = torch.cat(scores)\n    labels = torch.cat(labels)\n    return"
    assert_same_after_fix(text, "TL302", APPENDED + ending)


@pytest.mark.parametrize(("seed", "test"), [("[]", "len(scores) <= 0"), ("None", "scores is None")])
def test_tensors_that_one_if_starts_are_all_collected(seed, test):
    body = f"""\
        if {test}:
            scores = out
            labels = y
        else:
            scores = torch.cat((scores, out))
            labels = torch.cat((labels, y))"""
    assert "else:" not in assert_same_after_fix(
        program(EVALUATE.format(seed=seed, body=body, count=9)), "TL302", APPENDED
    )
