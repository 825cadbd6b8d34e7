#include <png.h>
#include <string.h>

#include "image.h"

typedef struct {
  blob unread;
  png_structp png;
  png_infop info;
} png_reader;

bool is_png(blob contents) { return blob_starts_with(contents, "\x89PNG"); }

static void on_error(png_structp png, png_const_charp reason) {
  const png_reader *reader = png_get_error_ptr(png);
  fail("cannot decode the PNG '%s' (%s); save it again", reader->unread.name, reason);
}

/* Warnings are about metadata, such as colour profiles. */
static void on_warning(png_structp png, png_const_charp reason) {
  (void)png;
  (void)reason;
}

static void on_read(png_structp png, png_bytep out_bytes, size_t count) {
  blob *unread = png_get_io_ptr(png);
  if (count > unread->size) png_error(png, "the file is cut short");
  memcpy(out_bytes, unread->bytes, count);
  unread->bytes += count;
  unread->size -= count;
}

static void destroy_reader(void *resource) {
  png_reader *reader = resource;
  png_destroy_read_struct(&reader->png, &reader->info, NULL);
}

image decode_png(blob contents) {
  png_reader *reader = allocate(1, sizeof *reader);
  reader->unread = contents;
  png_structp png = reader->png = png_create_read_struct(PNG_LIBPNG_VER_STRING, reader, on_error, on_warning);
  png_infop info = reader->info = png_create_info_struct(png);
  defer(destroy_reader, reader);
  if (!info) fail("out of memory");

  png_set_read_fn(png, &reader->unread, on_read);
  png_read_info(png, info);
  image picture = new_image(png_get_image_width(png, info), png_get_image_height(png, info), contents.name);
  png_set_expand(png);
  png_set_scale_16(png);
  png_set_strip_alpha(png);
  png_set_gray_to_rgb(png);
  int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  for (int pass = 0; pass < passes; pass++)
    for (int y = 0; y < picture.height; y++) png_read_row(png, image_pixel(picture, 0, y), NULL);
  png_read_end(png, info);

  png_uint_32 exif_size = 0;
  png_bytep exif = NULL;
  png_get_eXIf_1(png, info, &exif_size, &exif);
  return turn_upright(picture, (blob){contents.name, exif, exif_size});
}
