"""What the libraries around torch do, one table each."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass
from functools import lru_cache


def _set(names: str) -> frozenset[str]:
    return frozenset(names.split())


@dataclass(frozen=True)
class Framework:
    packages: frozenset[str]
    # Patterns over full names, such as `timm.create_model`.
    module_classes: str = ""
    model_factories: str = ""
    # Factories whose models are frozen, unless they are given `is_trainable`.
    frozen_factories: str = ""
    # Models that have no running statistics.
    text_models: str = ""
    # Calls that return the module that they are given, wrapped.
    wrappers: str = ""
    # Metric classes and functions, which keep no graph.
    metrics: str = ""
    # Functions that compute with tensors, and never backpropagate or keep them.
    helpers: str = ""
    # Factories whose models return an object with `output_fields`.
    structured_factories: str = ""
    # Functions that distribute a model, and return it first of several things.
    engine_factories: str = ""
    # Its class that places and distributes models, with the methods that return the models and that collect tensors.
    accelerators: frozenset[str] = frozenset()
    preparing_methods: frozenset[str] = frozenset()
    gathering_methods: frozenset[str] = frozenset()
    # Methods that the framework calls with grad off, and methods whose result it backpropagates.
    grad_off_hooks: frozenset[str] = frozenset()
    training_hooks: frozenset[str] = frozenset()
    # Methods that it calls with grad on, and whose result it never backpropagates.
    inference_hooks: frozenset[str] = frozenset()
    # The same, in a class whose base is one of its callbacks.
    callback_hooks: frozenset[str] = frozenset()
    # Methods that it hands all that the training hook returned in an epoch.
    collecting_hooks: frozenset[str] = frozenset()
    # Metrics that keep the tensors that they are given until they are reset, graphs and all.
    collecting_metrics: str = ""
    # Methods that backpropagate their first argument.
    backward_methods: frozenset[str] = frozenset()
    # Methods that take tensors and keep no graph.
    reporting_methods: frozenset[str] = frozenset()
    # Methods of a model that are a forward pass, and methods that turn grad off themselves.
    forward_methods: frozenset[str] = frozenset()
    grad_off_methods: frozenset[str] = frozenset()
    # Forward passes whose names are too common to go by, unless the model comes from one of the factories.
    factory_methods: frozenset[str] = frozenset()
    # Fields of a model's output that are tensors.
    output_fields: frozenset[str] = frozenset()
    # Signs in a training hook that it freezes the parameters of all optimizers but one.
    toggling_names: frozenset[str] = frozenset()
    # Decorators that make a function answer requests.
    handler_decorators: frozenset[str] = frozenset()


TORCH = Framework(
    packages=_set("torch"),
    module_classes=r"torch\.(nn\.(\w+\.)*[A-Z]\w*|jit\.ScriptModule)",
    wrappers=r"torch\.(compile|jit\.(script|trace)|.*\.(Distributed|FullySharded)?DataParallel|.*_norm)",
    forward_methods=_set("forward __call__"),
)
LIGHTNING = Framework(
    packages=_set("lightning pytorch_lightning lightning_fabric"),
    module_classes=r"(\w+\.)*LightningModule",
    grad_off_hooks=frozenset(
        hook.format(stage)
        for stage in ("validation", "test", "predict")
        for hook in (
            *("{}_step", "{}_step_end", "{}_epoch_end", "on_{}_start", "on_{}_end"),
            *("on_{}_epoch_start", "on_{}_epoch_end", "on_{}_batch_start", "on_{}_batch_end"),
        )
    ),
    training_hooks=_set("training_step"),
    toggling_names=_set("optimizer_idx toggle_optimizer toggled_optimizer"),
    callback_hooks=_set("on_train_start on_train_end on_train_epoch_start on_train_epoch_end on_train_batch_end"),
    collecting_hooks=_set("training_epoch_end"),
    backward_methods=_set("backward manual_backward"),
    reporting_methods=_set("log log_dict"),
    accelerators=_set("Fabric"),
    preparing_methods=_set("setup setup_module"),
    gathering_methods=_set("all_gather"),
)
TRANSFORMERS = Framework(
    packages=_set("transformers peft"),
    module_classes=r"transformers\.(\w+\.)*(?!TF|Flax|DataCollator)\w*(Model|For[A-Z]\w*)",
    model_factories=r"(transformers|peft)\.(\w+\.)*(?!TF|Flax|DataCollator|\w*Output)\w*(Model|For[A-Z])\w*"
    r"(\.from_(pretrained|config))?",
    frozen_factories=r"peft\.(\w+\.)*\w*Peft\w*Model\w*\.from_pretrained",
    text_models=r"transformers\.(\w+\.)*(Bert|DistilBert|Albert|(XLM)?Roberta|Deberta|GPT|T5|Bart|Llama|Mistral|Electra|XLNet|CLIP"
    r"|AutoModelFor(Causal|Masked|Seq2Seq)LM|AutoModelFor(Sequence|Token)Classification).*",
    wrappers=r"peft\.get_peft_model",
    training_hooks=_set("compute_loss"),
    inference_hooks=_set("prediction_step"),
    callback_hooks=_set(
        "on_train_begin on_train_end on_epoch_begin on_epoch_end on_step_end on_evaluate on_log on_save"
    ),
    forward_methods=_set("get_image_features get_text_features"),
    structured_factories=r"(transformers|peft)\..*",
    grad_off_methods=_set("generate"),
    output_fields=_set("loss logits last_hidden_state pooler_output start_logits end_logits logits_per_image"),
)
ACCELERATE = Framework(
    packages=_set("accelerate"),
    backward_methods=_set("backward"),
    accelerators=_set("Accelerator"),
    preparing_methods=_set("prepare"),
    gathering_methods=_set("gather gather_for_metrics reduce"),
)
DEEPSPEED = Framework(
    packages=_set("deepspeed"), backward_methods=_set("backward"), engine_factories=r"deepspeed\.initialize"
)
TORCHVISION = Framework(
    packages=_set("torchvision torchaudio"),
    helpers=r"torchvision\.(utils|transforms|ops)\..*",
    model_factories=r"torchvision\.models\.(\w+\.)*(get_model|(?!get_|list_)[a-z]\w*)",
)
TIMM = Framework(
    packages=_set("timm"), model_factories=r"timm\.(models\.)?create_model", forward_methods=_set("forward_features")
)
DIFFUSERS = Framework(
    packages=_set("diffusers"),
    model_factories=r"diffusers\.(\w+\.)*(?!Flax|Onnx)(\w+Model|Autoencoder\w+)(\.from_(pretrained|config))?",
    factory_methods=_set("encode decode"),
)
CLIP = Framework(packages=_set("clip open_clip"), forward_methods=_set("encode_image encode_text"))
TORCHMETRICS = Framework(
    packages=_set("torchmetrics"),
    metrics=r"torchmetrics\..*",
    collecting_metrics=r"torchmetrics\.(\w+\.)*(CatMetric|CosineSimilarity|(Spearman|KendallRank)CorrCoef)",
)
EINOPS = Framework(packages=frozenset(), helpers=r"einops\..*")
GEOMETRIC = Framework(packages=_set("torch_geometric"), module_classes=r"torch_geometric\.nn\.(\w+\.)*MessagePassing")
SERVERS = Framework(packages=frozenset(), handler_decorators=_set("route get post put websocket api_route"))

FRAMEWORKS = (
    *(TORCH, LIGHTNING, TRANSFORMERS, ACCELERATE, DEEPSPEED),
    *(TORCHVISION, TIMM, DIFFUSERS, CLIP, TORCHMETRICS, GEOMETRIC, EINOPS, SERVERS),
)


def _union(field: str) -> frozenset[str]:
    return frozenset().union(*(getattr(framework, field) for framework in FRAMEWORKS))


def _any_of(field: str) -> re.Pattern[str]:
    return re.compile("|".join(f"(?:{pattern})" for each in FRAMEWORKS if (pattern := getattr(each, field))))


TORCH_FAMILY = _union("packages")
GRAD_OFF_HOOKS = _union("grad_off_hooks")
TRAINING_HOOKS = _union("training_hooks")
INFERENCE_HOOKS = _union("inference_hooks")
CALLBACK_HOOKS = _union("callback_hooks")
COLLECTING_HOOKS = _union("collecting_hooks")
BACKWARD_METHODS = _union("backward_methods")
REPORTING_METHODS = _union("reporting_methods")
FORWARD_METHODS = _union("forward_methods")
FACTORY_METHODS = _union("factory_methods")
GRAD_OFF_METHODS = _union("grad_off_methods")
OUTPUT_FIELDS = _union("output_fields")
HANDLER_DECORATORS = _union("handler_decorators")
ACCELERATORS = _union("accelerators")
PREPARING_METHODS = _union("preparing_methods")
GATHERING_METHODS = _union("gathering_methods")
is_metric = _any_of("metrics").fullmatch
is_helper = _any_of("helpers").fullmatch
is_engine_factory = _any_of("engine_factories").fullmatch
is_structured_factory = _any_of("structured_factories").fullmatch
is_module_class = lru_cache(maxsize=4096)(_any_of("module_classes").fullmatch)
is_model_factory = lru_cache(maxsize=4096)(_any_of("model_factories").fullmatch)
is_frozen_factory = _any_of("frozen_factories").fullmatch
is_collecting_metric = _any_of("collecting_metrics").fullmatch
is_text_model = _any_of("text_models").fullmatch
is_wrapper = lru_cache(maxsize=4096)(_any_of("wrappers").fullmatch)

SERVER_PACKAGES = _set("flask fastapi starlette quart sanic bottle aiohttp")
# These take their handlers as arguments of the calls below.
INTERFACE_PACKAGES = _set("gradio")
HANDLER_REGISTRATIONS = _set("Interface ChatInterface click submit change")

# Libraries whose layers keep a state, with its graph, from one call to the next.
STATEFUL_PACKAGES = _set("norse sinabs snntorch spikingjelly")

# A model that calls nothing but these has no part that its own code does not show.
PLAIN_PACKAGES = _set("builtins collections copy einops functools itertools logging math numpy torch typing warnings")
# Methods that only declare something, and that scripts call by the hundred.
DECLARATIONS = _set("add_argument")
TEST_RUNNERS = _set("pytest unittest")

# These two go by how a callee is spelt, before any import is followed.
builds_module = re.compile(r"(?:\bnn\.[A-Z]\w*|from_pretrained|\bmodels\.\w+|create_model)$").search
loads_ported_model = re.compile(r"\b(?:TF|Flax)[A-Z]\w*\.from_pretrained$").search

# Libraries with their own models, tensors, `backward` or `no_grad`.
RIVALS = _set("""
    autograd chainer dynet equinox flax haiku jax jittor keras megengine micrograd mindspore mlx mxnet nnabla oneflow
    paddle tensorflow tinygrad
""")
# A file of the project is never taken for one of these.
NEVER_SHADOWED = frozenset({"numpy", "torch", *sys.stdlib_module_names})
# Libraries that take numbers and arrays, and never keep or backpropagate a graph.
NUMERIC_PACKAGES = _set("""
    PIL argparse comet_ml csv cv2 datetime flask gc glob imageio json librosa logging loguru math matplotlib mlflow
    numpy os pandas pathlib pickle plotly pprint re scipy seaborn shutil skimage sklearn soundfile statistics sys
    tensorboardX time tqdm visdom wandb warnings xgboost lightgbm
    coremltools ctranslate2 llama_cpp ncnn onnxruntime openvino tensorrt tflite_runtime tvm
""")


def is_forward_method(factory: str, name: str) -> bool:
    package = factory.partition(".")[0]
    return name in FORWARD_METHODS or any(
        package in each.packages and name in each.factory_methods for each in FRAMEWORKS
    )


def has_factory_method(packages: frozenset[str], name: str) -> bool:
    return any(name in each.factory_methods and each.packages & packages for each in FRAMEWORKS)


def has_inference_hook(packages: frozenset[str], name: str) -> bool:
    return any(name in each.inference_hooks and each.packages & packages for each in FRAMEWORKS)


def returns_one_tensor(factory: str) -> bool:
    """Whether the model that `factory` makes is a plain image classifier."""
    is_structured = any(part in factory for part in ("detection", "segmentation", "inception", "googlenet", "flow"))
    return factory.startswith("torchvision.") and not is_structured
