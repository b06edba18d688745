"""A language model's `Trainer` has `compute_metrics`, so evaluation gathers the logits of the whole dataset.

## Why it costs memory

Without `compute_metrics`, Transformers' `Trainer` keeps only the loss. With it, it keeps every batch's logits until the
last batch is done: samples times positions times vocabulary, on the GPU, and twice while it concatenates them. For
1,000 samples of 512 tokens and a vocabulary of 50,000, that is 102 GB in float32. Most metrics only need the `argmax`.

## Example

```python
from transformers import AutoModelForCausalLM, Trainer


def build(arguments, held_out, accuracy):
    model = AutoModelForCausalLM.from_pretrained("gpt2")
    return Trainer(model, arguments, eval_dataset=held_out, compute_metrics=accuracy)
```

Use instead:

```python
from transformers import AutoModelForCausalLM, Trainer


def build(arguments, held_out, accuracy):
    model = AutoModelForCausalLM.from_pretrained("gpt2")
    return Trainer(
        model,
        arguments,
        eval_dataset=held_out,
        compute_metrics=accuracy,
        preprocess_logits_for_metrics=lambda logits, labels: logits.argmax(-1),
    )
```

## Stays quiet on

- `preprocess_logits_for_metrics`, `batch_eval_metrics`, `predict_with_generate` or `prediction_loss_only`, anywhere in
  the file; and a `Seq2SeqTrainer` whose arguments are not in sight, since they may ask for generation.
- Classifiers, and models whose kind the code does not show.
- A subclass with its own `prediction_step`, `evaluation_loop` or `evaluate`.

`eval_accumulation_steps` is no cure: it moves the logits to the host, where they take the same room.

## Fix

By hand: reduce the logits in `preprocess_logits_for_metrics`, and let `compute_metrics` take what that returns.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

import libcst as cst

from torchlint.analysis import operations, syntax
from torchlint.analysis.definitions import ClassDefinition
from torchlint.analysis.lifetimes import lifetimes_of
from torchlint.analysis.subject import Subject
from torchlint.findings.finding import Finding
from torchlint.hints import vocabulary
from torchlint.project.index import FunctionIndex
from torchlint.rules.shared.wording import finding
from torchlint.tables import retention


def applies(function: FunctionIndex) -> bool:
    return function.has("compute_metrics") and any(
        each.arg == "compute_metrics" for each in function.nodes(ast.keyword)
    )


def check(subject: Subject) -> Iterator[Finding]:
    for call in operations.calls(subject):
        metrics = syntax.keyword(call, "compute_metrics")
        if metrics is None or syntax.is_name(metrics.value, "None") or any(each.star for each in call.args):
            continue
        trainer, words = _trainer(subject, call), vocabulary.names_in(subject.procedure.file.index)
        if not trainer or not words.isdisjoint(retention.LEAN_EVALUATION) or not _has_language_model(subject, call):
            continue
        if "Seq2Seq" not in trainer or _has_arguments_in_sight(subject, call):
            problem = "with `compute_metrics`, evaluation keeps the logits for every token of the dataset"
            yield finding(subject, "TL506", metrics, problem, "reduce them in `preprocess_logits_for_metrics`")


def _trainer(subject: Subject, call: cst.Call) -> str | None:
    """The library's class whose evaluation the new object has."""
    target = operations.target_of(subject, call.func)
    bases = [target] if isinstance(target, str) else []
    if isinstance(target, ClassDefinition):
        lineage = subject.subjects.call_graph.resolver.lineage(target)
        spelt = {word for cls in lineage.classes for word in vocabulary.names_in(cls.file.index)}
        is_changed = any(map(lineage.method, retention.EVALUATION_METHODS)) or spelt & retention.LEAN_EVALUATION
        bases = [] if is_changed else lineage.foreign
    return next(filter(retention.is_trainer, bases), None)


def _argument(call: cst.Call, position: int, name: str) -> list[cst.BaseExpression]:
    named = syntax.keyword(call, name)
    return [named.value] if named else syntax.positional(call)[position : position + 1]


def _has_language_model(subject: Subject, call: cst.Call) -> bool:
    """By what the model is made from, or else by the models that the file names."""
    made_from = (each for model in _argument(call, 0, "model") for each in lifetimes_of(subject).inputs(model))
    for words in (
        {each.value for each in made_from if type(each) is cst.Name},
        vocabulary.names_in(subject.procedure.file.index),
    ):
        if any(map(retention.is_classifier, words)):
            return False
        if any(map(retention.is_language_model, words)):
            return True
    return syntax.last_name(call) == "SFTTrainer"


def _has_arguments_in_sight(subject: Subject, call: cst.Call) -> bool:
    sources = [each for given in _argument(call, 1, "args") for each in lifetimes_of(subject).sources(given)]
    return all(
        type(each) is cst.Call
        and operations.callee(subject, each).endswith("TrainingArguments")
        and not any(argument.star for argument in each.args)
        for each in sources
    )
