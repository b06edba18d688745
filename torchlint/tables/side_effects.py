"""How libraries and commands reach beyond a running script: its files, its trackers and the programs it starts."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any, NamedTuple


class Access(Enum):
    READ = "read"
    REPLACE = "replace"
    UPDATE = "update"


GivenArguments = Mapping[int | str, Any]
"""Those of one call, by position and by keyword."""


class NativeFile(NamedTuple):
    """A function that opens a file in native code, where Python's `open` never hears of it."""

    module: str
    name: str
    position: int
    keyword: str
    access: Access | Callable[[GivenArguments], Access]
    companions: tuple[str, ...] = ()
    """Suffixes of the files that it opens beside the named one."""


def _hdf5_access(call: GivenArguments) -> Access:
    return Access.UPDATE if call.get(1, call.get("flags", 1)) & 1 else Access.READ  # H5F_ACC_RDWR


def _hdf5_creation(call: GivenArguments) -> Access:
    return Access.REPLACE if call.get(1, call.get("flags", 2)) & 2 else Access.UPDATE  # H5F_ACC_TRUNC


def _mapping_access(call: GivenArguments) -> Access:
    return Access.UPDATE if call.get(1, call.get("shared")) else Access.READ


def _mode_access(call: GivenArguments) -> Access:
    return Access.READ if call.get(1, call.get("mode", "r")) in ("r", "rb") else Access.UPDATE


_READ, _REPLACE, _UPDATE = Access
NATIVE_FILES = (
    NativeFile("torch", "_C.PyTorchFileWriter.__init__", 1, "", _REPLACE),
    NativeFile("torch", "_C.PyTorchFileReader.__init__", 1, "", _READ),
    NativeFile("torch", "_C.ScriptModule.save", 1, "filename", _REPLACE),
    NativeFile("torch", "_C.ScriptModule._save_for_mobile", 1, "filename", _REPLACE),
    NativeFile("torch", "_C.ScriptFunction.save", 1, "filename", _REPLACE),
    NativeFile("torch", "_C.import_ir_module", 1, "", _READ),
    NativeFile("torch", "UntypedStorage.from_file", 0, "filename", _mapping_access),
    NativeFile("torch", "from_file", 0, "filename", _mapping_access),
    NativeFile("torch", "distributed.FileStore.__init__", 1, "file_name", _UPDATE),
    NativeFile("torch", "_C._autograd._ProfilerResult.save", 1, "", _REPLACE),
    NativeFile("safetensors", "serialize_file", 1, "filename", _REPLACE),
    NativeFile("safetensors", "safe_open", 0, "filename", _READ),
    NativeFile("h5py", "h5f.create", 0, "name", _hdf5_creation),
    NativeFile("h5py", "h5f.open", 0, "name", _hdf5_access),
    NativeFile("h5py", "h5f.is_hdf5", 0, "name", _READ),
    NativeFile("sqlite3", "connect", 0, "database", _UPDATE, ("-wal", "-journal")),
    NativeFile("sqlite3.dbapi2", "connect", 0, "database", _UPDATE, ("-wal", "-journal")),
    NativeFile("dbm.gnu", "open", 0, "", _mode_access),
    NativeFile("dbm.ndbm", "open", 0, "", _UPDATE, (".db", ".dir", ".pag")),
    NativeFile("tokenizers", "Tokenizer.save", 1, "path", _REPLACE),
    NativeFile("tokenizers", "Tokenizer.from_file", 0, "path", _READ),
    NativeFile("tokenizers", "models.Model.save", 1, "folder", _UPDATE),
    NativeFile("cv2", "imwrite", 0, "filename", _REPLACE),
    NativeFile("cv2", "imread", 0, "filename", _READ),
    NativeFile("cv2", "VideoWriter", 0, "filename", _REPLACE),
    NativeFile("cv2", "VideoCapture", 0, "filename", _READ),
    NativeFile("pyarrow", "OSFile", 0, "path", _mode_access),
    NativeFile("pyarrow", "memory_map", 0, "path", _mode_access),
    NativeFile("pyarrow.parquet", "ParquetWriter.__init__", 1, "where", _REPLACE),
    NativeFile("pyarrow.parquet", "ParquetFile.__init__", 1, "source", _READ),
    NativeFile("pyarrow.parquet", "read_table", 0, "source", _READ),
    NativeFile("pyarrow.feather", "write_feather", 1, "dest", _REPLACE),
    NativeFile("pyarrow.feather", "read_table", 0, "source", _READ),
    NativeFile("pyarrow.csv", "write_csv", 1, "output_file", _REPLACE),
    NativeFile("pyarrow.csv", "read_csv", 0, "input_file", _READ),
)

# It keeps what `Dataset.map` computes beside what is downloaded.
DATASETS_CACHE = (("HF_DATASETS_CACHE", ""), ("HF_HOME", "datasets"), ("", "huggingface/datasets"))
# Each is the first that is set of some variables' folders, with a path below it. The last is below the user's cache.
CACHES: tuple[tuple[tuple[str, str], ...], ...] = (
    (("HF_HUB_CACHE", ""), ("HUGGINGFACE_HUB_CACHE", ""), ("HF_HOME", "hub"), ("", "huggingface/hub")),
    (("HF_XET_CACHE", ""), ("HF_HOME", "xet"), ("", "huggingface/xet")),
    DATASETS_CACHE,
    (("HF_MODULES_CACHE", ""), ("HF_HOME", "modules"), ("", "huggingface/modules")),
    (("TORCH_HOME", "hub"), ("", "torch/hub")),
    (("TORCH_EXTENSIONS_DIR", ""), ("", "torch_extensions")),
    (("", "matplotlib"),),
)

TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "COMET_START_ONLINE": "0",
    "COMET_MODE": "offline",
    "NEPTUNE_MODE": "offline",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}

UPLOADS = (
    ("huggingface_hub.hf_api", "HfApi.create_commit", "upload to the Hugging Face Hub"),
    ("huggingface_hub.hf_api", "HfApi.preupload_lfs_files", "upload to the Hugging Face Hub"),
)

_ANY = ".*"
# A command that changes nothing, if its arguments, joined by spaces, match.
READING_COMMANDS = {
    **dict.fromkeys(("cat", "cut", "df", "du", "echo", "false", "free", "getconf", "grep", "head", "id", "ls"), _ANY),
    **dict.fromkeys(("clear", "exit", "fc-list", "lscpu", "lspci", "nproc", "ps", "pwd", "sleep", "stat"), _ANY),
    **dict.fromkeys(("tail", "tput", "tr", "true", "ulimit", "uname", "wc", "which", "whoami", "lsb_release"), _ANY),
    "date": r"(\+.*)?",
    "hostname": r"(-[fIis])?",
    "stty": "size",
    "file": r"(-b )?[^-].*",
    "ldconfig": "-p",
    "nvidia-smi": r"((-[qLx]|--list-gpus|topo -m|-[id] \S+|--(query|format|id|display)\S*) ?)*",
    "git": r"(?!.*--output)(-C \S+ |--no-pager )*"
    r"((cat-file|describe|diff|diff-index|log|ls-files|rev-list|rev-parse|show|status|version)( .*)?"
    r"|branch( --show-current)?|config --get .*|remote( -v| get-url .*)?|symbolic-ref( --short| -q)* HEAD)",
}
ASKS_FOR_VERSION = "--version"

# These compile into their caches, or ask the system about itself.
TOOLCHAIN_CALLERS = (
    "torch._inductor.",
    "torch.utils.cpp_extension.",
    "torch.utils.collect_env.",
    "triton.",
    "ctypes.",
    "platform.",
    "uuid.",
)
