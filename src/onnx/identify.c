#include "onnx/identify.h"

#include <string.h>
#include <strings.h>

typedef struct {
  size_t offset;
  const char *bytes;
  size_t size;
  kiln_file_kind kind;
} signature;

#define AT(offset, bytes) offset, bytes, sizeof(bytes) - 1

static const char unpack[] = "unpack it first";
static const char from_pytorch[] = "load it in PyTorch and export the model with torch.onnx.export";
static const char from_tensorflow[] = "convert it with tf2onnx";
static const char use_original[] = "use the ONNX file that it was made from";
static const char build_again[] =
    "only TensorRT can read that, so build a new engine from the ONNX file that it was made from";
static const char misplaced[] = "check the order of the arguments";
static const char download[] = "download the file itself, signing in if the site needs that";
static const char save_binary[] = "load it with onnx.load and save it as .onnx";

static const signature binary_signatures[] = {
    {AT(0, KILN_ENGINE_MAGIC), {"a TensorKiln engine", "load or run it, or build from the ONNX file"}},
    {AT(0, "ftrt"), {"a TensorRT plan", build_again}},
    {AT(0, "ptrt"), {"a TensorRT plan", build_again}},
    {AT(2, "\0\0{\""),
     {"an engine or a TensorRT plan behind a JSON header, as Ultralytics writes",
      "load it with Ultralytics, or build from the ONNX file"}},
    {AT(4, "ORTM"), {"in ONNX Runtime's own .ort format", use_original}},
    {AT(4, "TFL3"), {"a TensorFlow Lite model", from_tensorflow}},
    {AT(0, "\x89HDF"), {"an HDF5 file, such as a Keras model", from_tensorflow}},
    {AT(0, "GGUF"), {"a GGUF file", "export the original model to ONNX"}},
    {AT(0, "PK\3\4"),
     {"a zip archive, such as a PyTorch checkpoint", "export the model with torch.onnx.export, or unpack the archive"}},
    {AT(0, "\x80\2"), {"a Python pickle, such as an old PyTorch checkpoint", from_pytorch}},
    {AT(0, "\x80\4\x95"), {"a Python pickle", "load it in Python and export the model to ONNX"}},
    {AT(0, "\x80\5\x95"), {"a Python pickle", "load it in Python and export the model to ONNX"}},
    {AT(4, "\0\0\0\0{"), {"a safetensors file, which holds weights but no graph", from_pytorch}},
    {AT(0, "\x1f\x8b"), {"compressed with gzip", unpack}},
    {AT(0, "BZh"), {"compressed with bzip2", unpack}},
    {AT(0, "\3757zXZ"), {"compressed with xz", unpack}},
    {AT(0, "\x28\xb5\x2f\xfd"), {"compressed with zstd", unpack}},
    {AT(0, "7z\xbc\xaf"), {"a 7-Zip archive", unpack}},
    {AT(0, "\x93NUMPY"), {"a NumPy array", misplaced}},
    {AT(0, "\x89PNG"), {"a PNG image", misplaced}},
    {AT(0, "\xff\xd8\xff"), {"a JPEG image", misplaced}},
    {AT(0, "\177ELF"), {"a program or a shared library", misplaced}},
    {AT(0, "\0\0\0\0\0\0\0\0"), {"zeros at its start, as after an interrupted download", "download it again"}},
    {AT(257, "ustar\0"), {"a tar archive", unpack}},
    {AT(257, "ustar  "), {"a tar archive", unpack}},
};

/* These follow any white space, in either case. */
static const signature text_signatures[] = {
    {AT(0, "version https://git-lfs"), {"a Git LFS pointer", "run 'git lfs pull' to fetch the real file"}},
    {AT(0, "<!doctype html"), {"an HTML page", download}},
    {AT(0, "<html"), {"an HTML page", download}},
    {AT(0, "<?xml"), {"XML, such as an OpenVINO model or a server's error page", "use an ONNX export of the model"}},
    {AT(0, "ir_version:"), {"ONNX as text", save_binary}},
    {AT(0, "<\n   ir_version:"), {"ONNX as text", save_binary}},
    {AT(0, "{"), {"JSON, such as a configuration or a server's error message", "check the path or the download"}},
};

static bool has_room(kiln_bytes file, const signature *wanted) { return wanted->offset + wanted->size <= file.size; }

static bool is_text(kiln_bytes file) {
  const unsigned char *bytes = file.data;
  for (size_t i = 0; i < KILN_MIN(file.size, 1024); i++)
    if (bytes[i] < ' ' && (bytes[i] < '\t' || bytes[i] > '\r')) return false;
  return true;
}

static kiln_bytes without_leading_space(kiln_bytes text) {
  const char *at = text.data, *end = at + text.size;
  if (text.size >= 3 && memcmp(at, "\xef\xbb\xbf", 3) == 0) at += 3; /* a byte order mark */
  while (at < end && (unsigned char)*at <= ' ') at++;
  return (kiln_bytes){at, (size_t)(end - at)};
}

kiln_file_kind kiln_identify_file(kiln_bytes file) {
  if (!file.size) return (kiln_file_kind){"empty", "download or export it again"};
  for (int i = 0; i < KILN_COUNT(binary_signatures); i++) {
    const signature *each = &binary_signatures[i];
    if (has_room(file, each) && memcmp((const char *)file.data + each->offset, each->bytes, each->size) == 0)
      return each->kind;
  }
  if (!is_text(file)) return (kiln_file_kind){0};
  kiln_bytes text = without_leading_space(file);
  for (int i = 0; i < KILN_COUNT(text_signatures); i++) {
    const signature *each = &text_signatures[i];
    if (has_room(text, each) && strncasecmp(text.data, each->bytes, each->size) == 0) return each->kind;
  }
  return (kiln_file_kind){"plain text", "open it to see what it says"};
}
