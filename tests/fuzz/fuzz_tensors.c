/* The files that hold tensors: .npy, .npz and ONNX's TensorProto. As in the command, the contents tell which. Of an
 * image file we parse only the EXIF block, so that is an input too. */
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"
#include "image.h"
#include "npy.h"
#include "tensor.h"

/* What was read must be all there, and come back the same from a file of our own. */
static void check_tensor(const kiln_tensor *tensor) {
  blob written = {"written.npy"};
  FILE *stream = open_memstream((char **)&written.bytes, &written.size);
  if (!stream) found("cannot open a stream");
  write_npy(stream, tensor);
  fclose(stream);
  defer(free, written.bytes);
  kiln_tensor back = parse_npy(written), expected = convert_tensor(tensor, back.dtype);
  if (strcmp(describe_tensor(&back), describe_tensor(&expected)) != 0 ||
      (tensor_bytes(&back) && memcmp(back.data, expected.data, tensor_bytes(&back)) != 0))
    found("%s came back changed", describe_tensor(tensor));
  convert_tensor_faithfully(tensor, tensor->rank % 2 ? KILN_INT32 : KILN_FLOAT16, "the tensor");
}

typedef struct {
  npz_archive archive;
  int index;
} member;

static void read_member(void *argument) {
  const member *chosen = argument;
  kiln_tensor tensor = read_npz_member(&chosen->archive, chosen->index);
  check_tensor(&tensor);
}

/* However the picture is turned, each pixel must be there once. */
static void read_exif(blob contents) {
  enum { WIDTH = 3, HEIGHT = 2 };
  image picture = new_image(WIDTH, HEIGHT, "the picture");
  for (int i = 0; i < WIDTH * HEIGHT; i++) *image_pixel(picture, i % WIDTH, i / WIDTH) = (uint8_t)(1 << i);
  picture = turn_upright(picture, contents);
  int seen = 0;
  for (int i = 0; i < WIDTH * HEIGHT; i++) seen |= *image_pixel(picture, i % picture.width, i / picture.width);
  if (seen != (1 << WIDTH * HEIGHT) - 1) found("turning the picture lost a pixel");
}

static void read_tensors(void *argument) {
  blob contents = *(const blob *)argument;
  if (is_npz(contents)) {
    for (member each = {open_npz(contents)}; each.index < each.archive.names.count; each.index++)
      run_scope(read_member, &each);
  } else if (is_npy(contents)) {
    kiln_tensor tensor = parse_npy(contents);
    check_tensor(&tensor);
  } else if (blob_starts_with(contents, "II") || blob_starts_with(contents, "MM")) {
    read_exif(contents);
  } else {
    kiln_tensor *tensor;
    if (!succeeded(
            kiln_tensor_read_onnx(scratch_file("input.pb", (kiln_bytes){contents.bytes, contents.size}), &tensor)))
      return;
    defer(kiln_free, tensor);
    check_tensor(tensor);
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  run_quietly(read_tensors, &(blob){"input", (uint8_t *)data, size});
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most_size, unsigned seed) {
  return mutate_message(data, size, most_size, seed);
}
