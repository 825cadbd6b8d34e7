#include "image.h"

#include <inttypes.h>
#include <string.h>

enum { MOST_PIXELS = 1 << 28 };

image new_image(int64_t width, int64_t height, const char *name) {
  if (width < 1 || height < 1 || width > MOST_PIXELS / height)
    fail("'%s' is %" PRId64 " by %" PRId64 " pixels; an image may have 1 to %d in all", name, width, height,
         MOST_PIXELS);
  return (image){(int)width, (int)height, allocate(width * height, IMAGE_CHANNELS)};
}

/* From 1, which is upright, to 8. */
static int exif_orientation(blob exif) {
  enum { HEADER_BYTES = 8, ENTRY_BYTES = 12, ENTRY_VALUE = 8, ORIENTATION_TAG = 0x0112 };
  if (exif.size < HEADER_BYTES) return 1;
  bool big_endian = blob_starts_with(exif, "MM");
  uint64_t directory = read_unsigned(exif, 4, 4, big_endian);
  if (directory + 2 > exif.size) return 1;
  uint64_t end = directory + 2 + read_unsigned(exif, directory, 2, big_endian) * ENTRY_BYTES;
  for (uint64_t entry = directory + 2; entry < end && entry + ENTRY_BYTES <= exif.size; entry += ENTRY_BYTES) {
    if (read_unsigned(exif, entry, 2, big_endian) != ORIENTATION_TAG) continue;
    int orientation = (int)read_unsigned(exif, entry + ENTRY_VALUE, 2, big_endian);
    return orientation >= 1 && orientation <= 8 ? orientation : 1;
  }
  return 1;
}

image turn_upright(image picture, blob exif) {
  /* The mirrors apply to the stored picture, before the axes are swapped. */
  static const struct {
    bool mirror_x, mirror_y, swap;
  } turns[] = {[2] = {1, 0, 0}, [3] = {1, 1, 0}, [4] = {0, 1, 0}, [5] = {0, 0, 1},
               [6] = {0, 1, 1}, [7] = {1, 1, 1}, [8] = {1, 0, 1}};
  int orientation = exif_orientation(exif);
  if (orientation == 1) return picture;
  bool swap = turns[orientation].swap;
  image upright = new_image(swap ? picture.height : picture.width, swap ? picture.width : picture.height, exif.name);
  for (int y = 0; y < picture.height; y++) {
    for (int x = 0; x < picture.width; x++) {
      int u = turns[orientation].mirror_x ? picture.width - 1 - x : x;
      int v = turns[orientation].mirror_y ? picture.height - 1 - y : y;
      memcpy(image_pixel(upright, swap ? v : u, swap ? u : v), image_pixel(picture, x, y), IMAGE_CHANNELS);
    }
  }
  return upright;
}
