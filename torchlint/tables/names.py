"""What names suggest. A name may break a tie or make the analysis more careful; it never makes a fix safe."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache

_REMEMBERED = 16_384
_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


@lru_cache(maxsize=_REMEMBERED)
def parts(name: str) -> tuple[str, ...]:
    """`netG_ema` is `net`, `g` and `ema`."""
    return tuple(part.lower() for part in _PART.findall(name))


def last_part(name: str) -> str:
    """What the name is of: `logits` for `image_logits` and for `logits_per_image`."""
    found = parts(name)
    return found[-3] if found[-2:-1] == ("per",) and len(found) > 2 else "".join(found[-1:])


def has_part(pattern: str) -> Callable[[str], bool]:
    matches = re.compile("|".join(pattern.split())).fullmatch
    return lru_cache(maxsize=_REMEMBERED)(lambda name: any(map(matches, parts(name))))


_model_word = re.compile(
    r"model|\w*net|network|(auto)?encoder|decoder|backbone|generator|discriminator|classifier|critic|actor|policy"
    r"|teacher|student|transformer|cnn|rnn|lstm|mlp|vae|bert|extractor|denoiser"
).fullmatch
_CONVERSION = re.compile(r"[a-z]+(?:2|_to_)[a-z]+$").search  # `state2policy`
_qualifier = re.compile(r"[a-z]|ema|target|old|ref|local|eval|copy").fullmatch


@lru_cache(maxsize=_REMEMBERED)
def is_model(name: str) -> bool:
    """`model`, `target_net` and `netG` are; `load_model` and `model_path` are not."""
    if name in ("G", "D", "G_ema", "pl_module"):  # A GAN's, and Lightning's.
        return True
    found = parts(name)
    while len(found) > 1 and _qualifier(found[-1]):
        found = found[:-1]
    makers = ("get", "load", "build", "create", "make", "init", "train", "test", "save", "run", "eval", "evaluate")
    if len(found) > 1 and found[-1] == "generator":  # Mostly Python's kind: `batch_generator`.
        return False
    if _CONVERSION(name):
        return False
    if len(found) > 1 and found[-1] == "extractor" and not found[-2].startswith("feat"):
        return False
    return bool(found) and bool(_model_word(found[-1])) and not (len(found) > 1 and found[0] in makers)


is_models = has_part(r"models nets networks discriminators generators critics")
is_whole_model = has_part(r"model \w*net network backbone teacher")
is_not_a_module = has_part(r"\w*loader dataset data tokenizer processor config cfg helper evaluator state weights")
is_loss = has_part(r"\w*loss(es)? criteri(on|a) crit? cost objective mse bce nll")
is_class = re.compile(r"[A-Z]\w*[a-z]\w*[A-Z]\w*[a-z]\w*").fullmatch
is_scheduler = has_part(r"sched(uler)?")
is_part = re.compile(
    r"(?:layer|conv|bn|fc|block|stage)s?\d*|features|classifier|backbone|(?:en|de)coder|embeddings|pooler|head|stem"
).fullmatch
is_accumulation = has_part(r"accum\w* group")
is_inference = has_part(r"""
    eval evaluate evaluation val valid validate validation test testing predict prediction predictions infer inference
    generate sample embed extract serve classify evaluating validating predicting calibrate
""")
# Methods by which a model of unknown class mostly runs its layers.
is_pass = re.compile(r"predict|inference|infer|embed|classify|extract_feat(ure)?s?").fullmatch
is_acting = has_part(r"act actions?")
is_sampling = has_part(r"sampl\w* generate")
is_target_model = has_part(r"target tgt teacher ema old ref reference")
is_regulariser = has_part(r"\w*loss(es)? criterion penalty regulari[sz]\w* attack\w* \w*cam meta maml learner")
is_force = has_part(r"forces? stress")
is_decoding = has_part(r"(de)?compress")
is_training = has_part(r"train training fit learn optimi[sz]e finetune")
_DIFFERENTIATING = r"""
    \w*grad\w* backward backprop\w* jacobian hessian saliency cam attack\w* adversarial fgsm pgd attribut(e|ion)s?
    explain\w* train fit learn optimi[sz]e minimi[sz]e penalty derivative force forces
"""
differentiates = has_part(_DIFFERENTIATING)
# Code that may differentiate what it is given, or keep it for that.
may_differentiate = has_part(f"{_DIFFERENTIATING} step update store push remember")
may_switch_grad = has_part(r"\w*grad\w* infer\w* eval\w* test\w* predict\w* context ctx mode guard froz(en)? freeze")
is_step_call = re.compile(
    r".*(?:step|learn)|(?:.*[._])?train(?:_\w+)?|(?:self\.)?_?(?:update|fit|run)(?:_\w+)?"
).fullmatch
is_reporting = has_part(r"""
    log logs logging logger print\w* info debug warn(ing)? error write\w* plot\w* \w*show display draw visuali[sz]\w*
    vis render imsave imwrite savefig dump dumps report format postfix description scalars? histogram figure image
    images assert\w* jsonify
""")
_is_plot = has_part(r"plot\w* \w*show display draw vi[sz] visuali[sz]\w* imsave")
is_freezing = lru_cache(maxsize=_REMEMBERED)(
    re.compile(r"(?i)(?<!un)(?:freeze|frozen)|(?:requires?|toggle|disable|stop)_?grad").search
)
resets_state = re.compile(
    r"_?(?:reset(?!_param)\w*|(?:init|begin|clear|zero|detach)\w*_(?:hidden|state|memory)\w*)"
).fullmatch
# Arguments of a `forward` that seldom carry a graph.
is_constant_input = has_part(r"""
    \w*masks? labels? targets? y gt truth ids? idx index(es)? indices lengths? lens? sizes? shape step epoch batch
    tokens? num n k dim flag training args kwargs boxes data pos
""")
is_few = has_part(r"""
    views? scales? levels? heads? layers? stages? branch(es)? modalit(y|ies) domains? types? outputs? outs
    preds? feats? features crops? directions? keys? names? groups? experts? blocks? resolutions? pyramid
    negatives? negs positives? columns?
""")
_is_held_out = has_part(r"val valid validation test eval dev")
_is_batches = has_part(r"\w*loader dl batches iter(ator)?")
is_loader = has_part(r"\w*loader dl")
is_batched = has_part(r"\w*loader dl \w*batch\w* bs bsz iter iterator")
is_dataset = has_part(r"\w*loader dl \w*dataset data (test|val)set (mini)?batch(es)? iterator files? paths? examples")
is_many = has_part(r"""
    frames? slices? patch(es)? chunks? windows? tiles? clips? segments? sentences? paragraphs? documents? docs? pages?
    steps? timesteps? t time seq sequences? series batch(es)? samples? instances? items? bags? videos? volumes? graphs?
    \w*loader dataset
""")
is_annotation = has_part(r"\w*masks? labels? targets? gt truth")
is_mask = has_part(r"\w*mask")
# Attributes of a module that are one layer, or none.
is_operation = has_part(r"""
    act activation relu gelu sigmoid softmax tanh drop(out)? norm bn ln \w*pool\w* fc linear lin proj(ection)? conv
    emb(ed|edding)? cell fn func(tion)? transform augment\w* up(sample)? down(sample)? pad flatten head
""")


def is_plotting(name: str) -> bool:
    return _is_plot(name) or name in ("save_image", "add_image", "add_images", "make_grid", "fromarray")


def is_held_out_data(name: str) -> bool:
    """`val_loader` and `testloader` are."""
    is_joined = name.lower().strip("_") in ("valloader", "validloader", "testloader")
    return is_joined or (_is_held_out(name) and _is_batches(name) and not is_training(name))


def is_metric(name: str) -> bool:
    """`val_metrics` is, and ArcFace's `metric_fc` is not."""
    return not {"metric", "metrics"}.isdisjoint(parts(name)) and not is_operation(name) and not is_model(name)


def is_about_models(name: str) -> bool:
    return any(map(_model_word, parts(name)))


def is_library_part(name: str) -> bool:
    """For `model.name(x)` on a library's model: `features`, `text_model` and `lm_head` are its parts."""
    is_named = is_part(name) or is_model(name) or name.endswith("_head")
    return bool(is_named) and not is_function(name) and not name.startswith(("add_", "reset_", "forward"))


def is_held_model(name: str) -> bool:
    """For `thing.name(...)`, which is usually a method: `agent.target_net`, but not `updater.sync_model`."""
    return is_model(name) and (len(parts(name)) == 1 or parts(name)[-1] != "model")


_LAYER_TYPES = {(kind, "layer") for kind in ("norm", "act", "conv", "attn", "embed", "block")}


@lru_cache(maxsize=_REMEMBERED)
def is_function(name: str) -> bool:
    """Whether something that is called goes by the name of a function or a class, and not of a module."""
    found = parts(name)
    verbs = ("get", "set", "is", "has", "to", "compute", "make", "create", "build", "init", "apply", "update", "check")
    kinds = ("fn", "func", "function", "fct", "callback", "hook", "cls", "class", "type", "tokenizer", "op", "factory")
    return bool(found) and (
        found[-1] in kinds or (len(found) > 1 and (found[0] in verbs or found[-2:] in _LAYER_TYPES))
    )
