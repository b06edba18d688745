"""What a proof takes code outside the project to do. Whatever is in no row here may do anything."""

from __future__ import annotations

import builtins
from enum import Enum, auto
from functools import cache

from torchlint.tables import torch_api
from torchlint.tables.enums import only_members


def _set(names: str) -> frozenset[str]:
    return frozenset(names.split())


@only_members
class Effects(Enum):
    """None of these differentiates, reads the grad mode, or calls a method by name, unless it says so."""

    READS = auto()
    """Reads its arguments and keeps none. So do the methods of what it returns."""
    MAKES = auto()
    """Reads its arguments, and returns new data."""
    HOLDS = auto()
    """May keep its arguments, call, index and iterate over them, compute with them, and give any of that back."""
    COMPUTES = auto()
    """The same, but it copies the containers that it is given, and keeps only the objects in them."""
    UNPICKLES = auto()
    """Returns data, or objects of any class."""
    OPERATION = auto()
    """A tensor operation, which `result_of` describes."""
    LAYER = auto()
    """Makes a module whose forward pass is made of tensor operations and the modules that it is given."""
    LOADS_BY_NAME = auto()
    """May reach any module of the project."""
    WATCHES = auto()
    """May see or change tensors that it is not given."""
    ANYTHING = auto()


# The longest prefix of a name decides.
_BY_PREFIX = {
    Effects.READS: """
        builtins.print builtins.open builtins.input builtins.exit builtins.quit logging loguru warnings pprint traceback
        termcolor colorama matplotlib seaborn plotly tensorboardX tensorboard_logger visdom wandb comet_ml mlflow
        neptune prettytable tabulate torch.utils.tensorboard torch.save torchvision.utils.save_image pickle.dump
        json.dump numpy.save numpy.savez numpy.savez_compressed numpy.savetxt pandas.to_pickle
        tqdm.tqdm.write gc.collect
        torch.distributed.barrier torch.distributed.init_process_group torch.distributed.destroy_process_group
    """,
    Effects.MAKES: """
        os sys time datetime math cmath re string glob shutil pathlib json csv yaml.safe_load yaml.dump io codecs gzip
        zipfile tarfile hashlib uuid tempfile platform socket.gethostname subprocess decimal fractions typing.TypeVar
        unicodedata textwrap base64 timeit.default_timer psutil sklearn.metrics scipy.stats nltk pickle.dumps
        random.seed random.random random.randint random.randrange numpy.random.seed
        torch.Generator torch.accelerator torch.cuda torch.backends torch.mps torch.random
        argparse.FileType argparse.ArgumentTypeError builtins.bytes
        builtins.bytearray builtins.object packaging regex ftfy html urllib.parse urllib.request
    """,
    Effects.HOLDS: """
        random easydict munch addict types enum itertools collections queue contextlib.nullcontext
        contextlib.suppress contextlib.closing contextlib.redirect_stdout functools.reduce
        torch.utils.data.Subset torch.utils.data.random_split os.getenv typing.assert_type typing.reveal_type
        operator.itemgetter timm.layers.to_2tuple timm.models.layers.to_2tuple
    """,
    Effects.COMPUTES: """
        numpy pandas scipy sklearn skimage PIL cv2 imageio h5py nibabel SimpleITK librosa soundfile networkx
        tkinter._flatten statistics math.prod
        albumentations configparser omegaconf yacs ml_collections tqdm rich.progress torch.utils.data
        torch.optim torch.distributions torch.amp.GradScaler torch.cuda.amp.GradScaler torch.nn.utils.rnn
        torch.nn.utils.parameters_to_vector torchvision.transforms torchvision.datasets torchvision.utils
        torchvision.io torchaudio.load torchaudio.datasets timm.data timm.optim timm.scheduler datasets.load_dataset
        datasets.load_from_disk tokenizers transformers.AutoProcessor transformers.AutoImageProcessor
        transformers.AdamW transformers.optimization transformers.get_scheduler transformers.set_seed
        transformers.get_linear_schedule_with_warmup transformers.get_cosine_schedule_with_warmup
    """,
    Effects.UNPICKLES: """
        pickle _pickle cPickle dill joblib.load yaml torch.load safetensors numpy.load pandas.read_pickle
        torch.utils.model_zoo.load_url torch.hub.load_state_dict_from_url
    """,
    Effects.OPERATION: """
        torch.nn.functional torch.linalg torch.fft torch.special torch.sparse.mm torch.sparse.sum einops
        torch.nn.utils.rnn.pad_sequence
    """,
    Effects.LAYER: "torchvision.models timm.create_model timm.models timm.layers einops.layers.torch",
    Effects.LOADS_BY_NAME: """
        importlib.util.module_from_spec importlib.machinery importlib.reload builtins.__import__
        runpy pydoc imp hydra.utils
    """,
    Effects.WATCHES: """
        torch.nn.modules.module.register_module_forward_hook torch.nn.modules.module.register_module_forward_pre_hook
        torch.autograd.graph torch.overrides torch.utils._python_dispatch torch.set_autocast_enabled
        torch.set_autocast_cpu_enabled torch._C sys._getframe sys.settrace sys.setprofile inspect.currentframe
        inspect.stack gc.get_objects gc.get_referrers unittest.mock.patch mock.patch
    """,
    Effects.ANYTHING: """
        torch.cuda.amp torch.cuda.graph torch.cuda.graphs torch.cuda.make_graphed_callables torch.cuda.comm
        torch.optim.swa_utils torch.distributions.transforms types.MethodType types.FunctionType
        collections.ChainMap collections.UserDict collections.UserList
        numpy.array2string numpy.array_repr numpy.array_str numpy.bytes_ numpy.char numpy.str_ numpy.strings
    """,
}
_EFFECTS = {prefix: effects for effects, prefixes in _BY_PREFIX.items() for prefix in prefixes.split()}
PACKAGES = frozenset(prefix.partition(".")[0] for prefix in _EFFECTS) | _set("abc copy dataclasses torch_geometric")
MAX_DEPTH = 6
"""Longer names come from a loop that follows attributes."""
# A file that loads modules by a computed name has one of these.
LOADER_WORDS = ("import_module", "__import__", "spec_from_file_location", "SourceFileLoader", "runpy", "pydoc", "hydra")
LOADERS = ("import_module", "__import__", "spec_from_file_location", "SourceFileLoader", "run_path", "run_module")
PICKLES = _set("torch.save pickle.dump pickle.dumps")
# A file that has strings run among its own variables has one of these.
RUNS_TEXT = _set("get_ipython cProfile pdb timeit Timer line_profiler")
_ALIASES = {
    **dict.fromkeys(
        ("tqdm.auto.tqdm", "tqdm.notebook.tqdm", "tqdm.autonotebook.tqdm", "tqdm.tqdm_notebook"), "tqdm.tqdm"
    ),
    **dict.fromkeys(("tqdm.auto.trange", "tqdm.notebook.trange"), "tqdm.trange"),
    "torch.utils.data.dataloader.DataLoader": "torch.utils.data.DataLoader",
    "torch.nn.parameter.Parameter": "torch.nn.Parameter",
    "torch.nn.parallel.DataParallel": "torch.nn.DataParallel",
    "torch.GradScaler": "torch.amp.GradScaler",
}
# Modules in which all that a computed name would pick has the same effects.
UNIFORM = _set("torch.optim torch.optim.lr_scheduler torchvision.models torchvision.datasets torchvision.transforms")
SCALAR_NAMES = frozenset(
    {"math.pi", "math.e", "math.inf", "math.nan", "numpy.pi", "numpy.inf", "numpy.nan", "numpy.newaxis", "os.sep"}
    | {f"torch.{name}" for name in _set("pi inf nan channels_last")}
)
FLOATING_TYPES = frozenset(
    f"torch.{name}" for name in _set("float double half bfloat16 float16 float32 float64 complex64")
)
WHOLE_TYPES = frozenset(f"torch.{name}" for name in _set("bool uint8 int long int8 int16 int32 int64"))
SETTINGS = _set("os.environ sys.argv sys.path matplotlib.rcParams matplotlib.pyplot.rcParams")
# Given something out of sight, these call it or draw from it. Other packages take it for data.
CALLS_WHAT_IT_HOLDS = (
    *("torch.utils.data", "torchvision.", "albumentations", "itertools", "functools", "tqdm", "datasets.", "timm."),
    *("numpy.apply_", "numpy.vectorize", "numpy.from", "numpy.piecewise", "scipy.optimize", "scipy.integrate"),
    "statistics",
)
# These turn lists into numbers, unless they are asked for an array of objects.
NUMERIC = ("array", "batch", "numpy.", "scipy.", "sklearn.", "PIL.", "cv2.", "torch.nn.", "torchvision.")
# These give their transforms images and tensors, and never another transform.
GIVES_IMAGES = ("torchvision.transforms.", "torchvision.datasets.")
# What these do with a graph is followed. To any other maker of data, it is out of sight.
MAY_KEEP_GRAPHS = (
    *("array", "batch", "unpickled", "builtins.", "collections.namedtuple", "types."),
    *("tkinter._flatten", "pandas.", "torch.", "torchvision."),
)
# These call, index or iterate over an object of the project's. The others may call any of its methods.
ONLY_CALLS_AND_INDEXES = (
    *("batch", "callback", "exception", "unpickled", "builtins.", "collections", "types."),
    *("easydict", "munch", "addict", "random", "queue", "tqdm", "numpy.random", "albumentations"),
    *("torch.utils.data", "torchvision.", "timm.data"),
    *(f"itertools.{name}" for name in _set("chain combinations pairwise permutations repeat tee zip_longest")),
)

# Functions that return a number, a string or the like.
SCALAR_FUNCTIONS = frozenset(
    {
        *(f"builtins.{name}" for name in _set("ascii bin bool callable chr complex float format hex")),
        *(f"builtins.{name}" for name in _set("int isinstance issubclass len oct ord range repr str")),
        *(f"torch.{name}" for name in _set("Size device finfo iinfo manual_seed seed initial_seed get_default_dtype")),
        *(f"torch.{name}" for name in _set("set_default_dtype set_default_device set_default_tensor_type")),
        *(f"torch.{name}" for name in _set("get_num_threads set_num_threads set_printoptions typename")),
        *(f"torch.{name}" for name in _set("use_deterministic_algorithms set_float32_matmul_precision")),
        *(f"torch.distributed.{name}" for name in _set("get_rank get_world_size is_available is_initialized")),
        *(f"math.{name}" for name in _set("ceil cos exp floor isinf isnan log log10 log2 pow sin sqrt")),
        *(f"os.path.{name}" for name in _set("abspath basename dirname exists expanduser isdir isfile join")),
        *_set("time.time time.perf_counter random.random random.randint torch.cuda.is_available"),
        "torch.autograd.set_detect_anomaly",
        "torch.nn.init.calculate_gain",
    }
)
# Decorators and wrappers whose result acts as what they are given.
TRANSPARENT = _set("""
    abc.abstractmethod typing.overload typing.final typing.no_type_check torch.jit.export torch.jit.ignore
    torch.jit.unused torch.compile copy.copy copy.deepcopy functools.total_ordering
""")
# Base classes that give their subclasses no behaviour.
PLAIN_BASES = _set("""
    builtins.object abc.ABC typing.Generic typing.Protocol torch.utils.data.Dataset torch.utils.data.IterableDataset
    torch.utils.data.Sampler torch.utils.data.dataset.Dataset torch.utils.data.sampler.Sampler
""")
# What `nn.Module`'s own methods call. A class that overrides one is out of sight.
MODULE_INTERNALS = _set("""
    _apply _call_impl _get_backward_hooks _get_backward_pre_hooks _get_name _load_from_state_dict
    _maybe_warn_non_full_backward_hook _named_members _register_load_state_dict_pre_hook _register_state_dict_hook
    _replicate_for_data_parallel _save_to_state_dict _slow_forward _wrapped_call_impl get_extra_state set_extra_state
    named_parameters named_buffers named_modules named_children children parameters
""")
# With the chores, the only methods of `nn.Module` whose overrides are followed wherever torch calls them.
OVERRIDABLE = _set("__call__ __init__ apply state_dict")
# What the forward passes of torch's layers get from their own module.
READ_BY_LAYERS = _set("""
    weight bias running_mean running_var __iter__ __getattr__ add_module all_weights append check_forward_args
    check_hidden_size check_input extend flatten_parameters get_expected_cell_size get_expected_hidden_size
    has_uninitialized_params initialize_parameters merge_masks permute_hidden reset_running_stats update
""")
# Any other field of a model's output may be None.
ALWAYS_IN_OUTPUT = _set("logits last_hidden_state data")
# Their models are made of whatever has been registered with them, or patched into them.
MODEL_PACKAGES = ("transformers.", "timm.", "torchvision.", "torch_geometric.", "einops.")
TO_TEXT = frozenset(f"builtins.{name}" for name in _set("ascii format repr str"))
# These print, log or plot. Whatever else reads a tensor, a file too, may save it or hand back its text.
_SHOWING = (
    *("builtins.print", "pprint.pprint", "tqdm.tqdm.write", "termcolor.cprint", "warnings.warn", "wandb.log"),
    *("torchvision.utils.save_image", "matplotlib.", "seaborn."),
)
_LOGGING = _set("critical debug error exception info log success warn warning")
SHOWING_METHODS = _LOGGING | _set("""
    add_histogram add_image add_images add_scalar add_scalars add_text log_metric log_metrics log_value set_description
    set_postfix set_postfix_str
""")
ONLY_COMPUTES = ("math.", "cmath.", "sklearn.metrics.", "scipy.stats.", "torch.cuda.")
CAPTURES_TEXT = _set("io.StringIO contextlib.redirect_stdout logging.handlers")
# The last names of the calls that differentiate, or ask whether they could.
NEEDING_GRAD = _set("backward grad is_grad_enabled is_inference_mode_enabled retain_grad")
# Attributes that lead to the variables of other code.
REFLECTION = _set("__closure__ __globals__ f_globals f_locals")
# Methods of loggers that run the model that they are given.
RUNS_MODELS = _set("add_graph log_graph")
# What a `DataLoader` gives back as it was given, or is a setting. Any other attribute may lead to its parts.
LOADER_ATTRIBUTES = _set("batch_size dataset drop_last num_workers pin_memory sampler")
# What a package calls on an object that it takes for a file.
STREAM_METHODS = ("write", "flush", "read", "readline")
_OPERATORS = _set("add sub mul matmul truediv mod floordiv pow lshift rshift or xor and")
# Python or torch may call these with no call in sight.
IMPLICIT_METHODS = _set("""
    __abs__ __bool__ __contains__ __eq__ __float__ __format__ __ge__ __gt__ __hash__ __int__ __le__ __len__ __lt__
    __ne__ __neg__ __repr__ __str__ __del__ extra_repr
""")
COMPARISONS = _set("__eq__ __ge__ __gt__ __le__ __lt__ __ne__")
# A class with any other special member is out of sight.
PLAIN_SPECIAL_MEMBERS = (
    IMPLICIT_METHODS
    | {f"__{prefix}{name}__" for name in _OPERATORS for prefix in ("", "r", "i")}
    | _set("__init__ __post_init__ __call__ __getitem__ __setitem__ __iter__ __next__ __enter__ __exit__")
    | _set("__constants__ __doc__ __metaclass__ __slots__")
)


@only_members
class Returns(Enum):
    """What a tensor operation returns."""

    NEW = auto()
    ALIAS = auto()
    """A view of the first operand, or that very tensor."""
    ALIASES = auto()
    """A sequence of views of the operands."""
    NO_GRAPH = auto()
    """A new tensor without a graph."""
    DETACHED = auto()
    """A tensor without a graph, which may share its operand's memory."""
    WITH_INDICES = auto()
    NEW_OR_WITH_INDICES = auto()
    NEW_OR_SEVERAL = auto()
    SCALAR = auto()
    DATA = auto()
    """A list or an array."""


_SEVERAL_AT_ONCE = _set("atleast_1d atleast_2d")
_RESULTS = {
    Returns.NEW: (torch_api.DIFFERENTIABLE - {"where"} - _SEVERAL_AT_ONCE)
    | _set("""
        acosh addbmm addmv addr angle arccos arcsin arctan asinh atanh block_diag column_stack complex conv1d conv2d
        conv3d copysign corrcoef cov deg2rad digamma dstack erfc erfinv exp2 fix fliplr flipud floor_divide fmax fmin
        fmod frac ger hypot index_copy index_fill index_put masked_scatter matrix_exp matrix_power negative normal
        pairwise_distance pdist pinverse polar rad2deg remainder rsub scatter_reduce sgn sinc spmm take_along_dim
        trapz trunc xlogy bernoulli pad_sequence bincount histc
    """),
    Returns.ALIAS: (torch_api.VIEWS - _SEVERAL_AT_ONCE)
    | _set("""
        adjoint as_strided coalesce conj dropout dropout1d dropout2d dropout3d alpha_dropout einsum
        feature_alpha_dropout imag moveaxis pin_memory real rearrange reduce share_memory_ swapdims to_dense
        to_sparse values view_as_complex view_as_real
    """),
    Returns.ALIASES: torch_api.SPLITS | _set("broadcast_tensors dsplit hsplit meshgrid vsplit"),
    Returns.NO_GRAPH: (torch_api.DISCRETE | torch_api.FACTORIES) - _set("bool byte from_numpy int long nonzero short")
    | _set("""
        bitwise_and bitwise_not bitwise_or bitwise_xor greater hann_window indices isin less
        logical_xor logspace not_equal one_hot randint_like range tril_indices triu_indices
    """),
    Returns.DETACHED: torch_api.LEGACY_FACTORIES | _set("bool byte char detach from_numpy int long short"),
    Returns.WITH_INDICES: torch_api.WITH_INDICES,
    Returns.NEW_OR_WITH_INDICES: torch_api.WITH_INDICES_BY_DIMENSION,
    Returns.NEW_OR_SEVERAL: _set("""
        aminmax eig multi_head_attention_forward nonzero qr slogdet std_mean stft svd unique unique_consecutive
        var_mean where
    """),
    Returns.SCALAR: torch_api.METADATA | _set("item is_complex"),
    Returns.DATA: _set("numpy tolist"),
}
OPERATIONS = {name: result for result, names in _RESULTS.items() for name in names}
# What their results hold, unless they are given a `dtype`.
FLOATING = _set("""
    DoubleTensor FloatTensor HalfTensor Tensor bfloat16 double empty eye float half linspace ones rand randn zeros
""")
WHOLE = _set("BoolTensor ByteTensor IntTensor LongTensor one_hot randint randperm")
# Operations of these kinds give floating values if their first operand has them.
KEEP_FLOATING = (Returns.NEW, Returns.ALIAS, Returns.WITH_INDICES, Returns.NEW_OR_WITH_INDICES)
FLOATING_LAYERS = ("Linear", "Conv", "Embedding", "BatchNorm", "LayerNorm", "Softmax", "LogSoftmax", "Sigmoid")
CASTS = _set("bfloat16 double float half type type_as")
SCALAR_ATTRIBUTES = torch_api.METADATA_ATTRIBUTES | _set("is_sparse nbytes itemsize")
# What else a tensor has. These may do anything.
OTHER_TENSOR_MEMBERS = _set("""
    absolute absolute_ apply_ arccosh arccosh_ arcsinh arcsinh_ arctan2 arctan2_ arctanh arctanh_ as_strided_scatter
    as_subclass bitwise_left_shift bitwise_left_shift_ bitwise_right_shift bitwise_right_shift_ cauchy_ ccol_indices
    cdouble cfloat chalf cholesky cholesky_inverse cholesky_solve col_indices conj_physical conj_physical_
    const_data_ptr crow_indices dense_dim dequantize diagflat diagonal_scatter dim_order float_power float_power_ frexp
    gcd gcd_ geometric_ geqrf grad_dtype greater_equal greater_equal_ hardshrink hash_tensor heaviside heaviside_
    histogram i0 i0_ igamma igamma_ igammac igammac_ index_reduce index_reduce_ int_repr ipu is_coalesced is_conj is_cpu
    is_distributed is_inference is_ipu is_maia is_meta is_mkldnn is_mps is_mtia is_neg is_nested is_nonzero is_pinned
    is_quantized is_same_size is_set_to is_shared is_signed is_sparse_csr is_vulkan is_xla is_xpu isneginf isposinf
    isreal istft lcm lcm_ ldexp ldexp_ less_equal less_equal_ log_normal_ logaddexp2 lstsq lu lu_solve map2_ map_
    module_load msort mtia mvlgamma mvlgamma_ name nanmedian nanquantile narrow_copy new_empty_strided nextafter
    nextafter_ nonzero_static orgqr ormqr output_nr polygamma polygamma_ positive prelu put put_ q_per_channel_axis
    q_per_channel_scales q_per_channel_zero_points q_scale q_zero_point qscheme record_stream reinforce renorm renorm_
    resize resize_as resize_as_sparse_ resolve_conj resolve_neg retains_grad row_indices select_scatter signbit
    slice_inverse slice_scatter smm solve sparse_dim sparse_mask sparse_resize_ sparse_resize_and_clear_
    split_with_sizes sspaddmm storage storage_offset storage_type sum_to_size symeig to_mkldnn to_padded_tensor
    to_sparse_bsc to_sparse_bsr to_sparse_coo to_sparse_csc to_sparse_csr triangular_solve unsafe_chunk unsafe_split
    unsafe_split_with_sizes untyped_storage vdot volatile xpu
""")
# In-place methods with no twin among the operations.
FILLING_METHODS = _set("copy_ exponential_ fill_ fill_diagonal_ random_ uniform_ zero_")
# In-place methods that change the tensor object, and not the memory that it shares with its views.
RESHAPING_METHODS = _set(
    "detach_ resize_ resize_as_ set_ squeeze_ swapaxes_ swapdims_ as_strided_ t_ transpose_ unsqueeze_"
)
# Functions that change their operands in place, and record no graph.
UPDATING_PREFIXES = (
    *("torch.nn.init.", "torch.nn.utils.clip_grad", "random.shuffle", "numpy.random.shuffle"),
    *("timm.layers.trunc_normal_", "timm.models.layers.trunc_normal_"),
)
OPTIMIZERS = ("torch.optim.", "timm.optim.", "transformers.AdamW", "transformers.optimization.Ada")
# Functions of `torch.nn.functional` that may update an operand after the first.
UPDATES_STATISTICS = _set("batch_norm embedding embedding_bag instance_norm")
# What is done to a value out of sight that shows it to be a tensor, an array or a batch of them.
ARRAY_METHODS = _set("""
    contiguous cpu cuda dim double expand flatten float half item long numel permute repeat reshape size squeeze to
    transpose type unsqueeze view
""")
# Methods of unpickled objects that are taken to be those of Python's, NumPy's and torch's data. A model or an agent
# may well have an `encode` or an `update`.
UNPICKLED_METHODS = ARRAY_METHODS | _set("""
    append astype clone copy detach endswith extend get items keys lower max mean min numpy pop replace split startswith
    std strip sum tolist values
""")
DATA_METHODS = frozenset({*dir(str), *dir(list), *dir(dict), *dir(set), *OPERATIONS, "astype"})

# Methods of tables and arrays that neither save the objects in them nor make text of them.
PLAIN_ACCESS = (DATA_METHODS - {"astype", "format"}) | {"__call__"}

# Tensors have methods of these names, and so do containers, which keep the argument.
KEEPING_METHODS = _set("add subtract")
NEVER_HOLDS = (Returns.NO_GRAPH, Returns.DETACHED)

# Where `inplace` comes among the arguments, not counting the input. Layers and functions differ.
IN_PLACE_POSITIONS = {
    **dict.fromkeys(_set("ReLU ReLU6 SELU SiLU Mish Hardswish Hardsigmoid"), 0),
    **dict.fromkeys(_set("relu relu6 selu silu mish hardswish hardsigmoid"), 0),
    **dict.fromkeys(_set("LeakyReLU ELU CELU leaky_relu elu celu"), 1),
    **dict.fromkeys(_set("Dropout Dropout1d Dropout2d Dropout3d AlphaDropout FeatureAlphaDropout"), 1),
    **dict.fromkeys(_set("Hardtanh Threshold RReLU hardtanh threshold"), 2),
    **dict.fromkeys(_set("dropout dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout"), 2),
    "rrelu": 3,
}
# The same for `return_indices`, by a name without its `1d`, `2d` or `3d`.
INDICES_POSITIONS = {
    "AdaptiveMaxPool": 1,
    "FractionalMaxPool": 3,
    "MaxPool": 4,
    "adaptive_max_pool": 1,
    "fractional_max_pool": 3,
    "max_pool": 5,
}
# Layers that may return their input, or a view of it.
ALIASING_LAYERS = frozenset(name for name in IN_PLACE_POSITIONS if "Dropout" in name) | _set("""
    DropPath Flatten Identity Rearrange Reduce Unflatten
""")
# With `batch_first`, in eval mode and without a graph, these run fused kernels, which treat masks and strides in
# another way and skip any layer that was put inside them.
FAST_PATH_LAYERS = torch_api.DEEP_LAYERS | {"MultiheadAttention"}
PLAIN_WHEN_FUSED = _set("TransformerEncoder TransformerEncoderLayer LayerNorm")
# Without a graph these run another kernel, whose result has other strides.
LAID_OUT_BY_GRAPH = _set("max_pool1d MaxPool1d")
# So does this, if its mask has no graph.
ATTENTION = "scaled_dot_product_attention"
# With one of these set, a package's model runs code of its own choosing, or keeps what a pass computed.
OPAQUE_OPTIONS = ("trust_remote_code", "cached")
# A `True` that these are given by position may be such an option, or `inplace`.
WITH_RISKY_FLAGS = ("torchvision.transforms.", "torch_geometric.", "timm.layers.", "timm.models.layers.")
# Layers that may be given modules or functions to run.
HOLDING_LAYERS = FAST_PATH_LAYERS | {"TripletMarginWithDistanceLoss"}
LAYER_CONTAINERS = frozenset({"Sequential", *torch_api.MODULE_CONTAINERS})
# Methods of a module that return it, or nothing that matters.
MODULE_CHORES = (torch_api.MODULE_MOVES - {"apply"}) | _set("""
    eval train requires_grad_ zero_grad load_state_dict flatten_parameters reset_parameters to_empty
""")
# What else a module has, besides Python's own methods. These may do anything.
OTHER_MODULE_MEMBERS = _set("""
    compile get_buffer get_extra_state ipu mtia register_load_state_dict_post_hook register_load_state_dict_pre_hook
    register_state_dict_post_hook register_state_dict_pre_hook set_extra_state set_submodule xpu _apply _backward_hooks
    _call_impl _forward_hooks _forward_pre_hooks _named_members _parameters get_parameter get_submodule
""")

_COMPOUND_LOSSES = ("WithLoss", "LinearCrossEntropyLoss")
_LOSS_FUNCTIONS = _set("binary_cross_entropy binary_cross_entropy_with_logits cross_entropy mse_loss nll_loss l1_loss")
_LOSS_LAYERS = _set("BCELoss BCEWithLogitsLoss CrossEntropyLoss MSELoss NLLLoss L1Loss SmoothL1Loss HuberLoss")
# Their backward needs tensors that they saved, so it raises once a backward pass has freed them.
SAVES_FOR_BACKWARD = _LOSS_FUNCTIONS | _LOSS_LAYERS | _set("smooth_l1_loss huber_loss pow square")


def canonical(name: str) -> str:
    return _ALIASES.get(name, name)


def only_shows(name: str) -> bool:
    is_log = name.startswith(("logging.", "loguru.")) and name.rpartition(".")[2] in _LOGGING
    return is_log or name.startswith(_SHOWING)


@cache
def is_inert(name: str) -> bool:
    """Whether data that holds this function, type or constant of a package can do no more than it could before."""
    is_of_arrays = name.startswith(("numpy.", "cv2.", "PIL.")) and effects_of(name) is Effects.COMPUTES
    if is_of_arrays and not name.startswith((*CALLS_WHAT_IT_HOLDS, *UPDATING_PREFIXES)):
        return True
    return name in SCALAR_FUNCTIONS or name.removeprefix("builtins.") in ("dict", "list", "object", "set", "tuple")


@cache
def is_leaf(layer: str) -> bool:
    """Whether a layer, by its full name, is made with no module inside it."""
    short = layer.rpartition(".")[2]
    return (
        layer.startswith("torch.nn.")
        and short not in HOLDING_LAYERS | LAYER_CONTAINERS
        and not short.endswith(_COMPOUND_LOSSES)
    )


def is_weightless(layer: str) -> bool:
    return torch_api.is_stateless_layer(layer) and not layer.endswith(_COMPOUND_LOSSES)


@cache
def effects_of(name: str) -> Effects:
    """`name` is a full one, such as `numpy.random.choice`."""
    parts = name.split(".")
    last = parts[-1]
    prefixes = (".".join(parts[:length]) for length in range(len(parts), 0, -1))
    listed = next((_EFFECTS[prefix] for prefix in prefixes if prefix in _EFFECTS), None)
    if name.startswith("torch.cuda.") and last.endswith("Tensor"):
        return Effects.OPERATION
    if any(part.startswith("__") for part in parts) and name not in _EFFECTS:  # As `object.__setattr__`.
        return Effects.ANYTHING
    if listed is Effects.LAYER and ".layers." in name and not last[0].isupper():
        return Effects.ANYTHING
    if listed is not None:
        return listed
    if parts[:-1] == ["torch"] and (last in OPERATIONS or last.removesuffix("_") in OPERATIONS):
        return Effects.OPERATION
    if name.startswith("torch_geometric.nn.") and last.endswith("Conv"):
        return Effects.LAYER
    if _is_torch_layer(parts) or _is_transformers_model(parts):
        return Effects.LAYER
    if parts[0] == "transformers" and any(part.endswith(("Tokenizer", "TokenizerFast", "Config")) for part in parts):
        return Effects.COMPUTES
    is_error = parts[0] == "builtins" and last.endswith(("Error", "Exception", "Warning", "Iteration", "Exit"))
    return Effects.HOLDS if is_error and hasattr(builtins, last) else Effects.ANYTHING


def _is_torch_layer(parts: list[str]) -> bool:
    is_class = parts[:2] == ["torch", "nn"] and parts[2:-1][:1] in ([], ["modules"]) and parts[-1][0].isupper()
    return is_class and not parts[-1].endswith(("Parameter", "Buffer", "Parallel"))


def _is_transformers_model(parts: list[str]) -> bool:
    name = parts[-2] if parts[-1] in ("from_pretrained", "from_config") else parts[-1]
    return (
        parts[0] == "transformers" and not name.startswith(("TF", "Flax")) and (name.endswith("Model") or "For" in name)
    )


def result_of(name: str) -> Returns:
    """For the full name of an `Effects.OPERATION`."""
    namespace, _, last = name.rpartition(".")
    if name == "einops.unpack":
        return Returns.ALIASES
    if namespace in ("torch.linalg", "einops") and last not in ("norm", "rearrange", "reduce", "einsum"):
        return Returns.ALIAS if last in ("repeat", "diagonal") else Returns.NEW_OR_SEVERAL
    return OPERATIONS.get(last, Returns.NEW_OR_SEVERAL if last.endswith("_with_indices") else Returns.NEW)
