#include "image.h"

/* jpeglib.h needs stdio.h first, and jerror.h needs jpeglib.h. */
#include <jpeglib.h>

#include <jerror.h>

#define EXIF_MARKER (JPEG_APP0 + 1)

bool is_jpeg(blob contents) { return blob_starts_with(contents, "\xFF\xD8\xFF"); }

static void on_error(j_common_ptr decoder) {
  char reason[JMSG_LENGTH_MAX];
  decoder->err->format_message(decoder, reason);
  fail("cannot decode the JPEG '%s' (%s); save it again", (const char *)decoder->client_data, reason);
}

/* libjpeg only warns when pixels are missing, and fills them in with grey. */
static void on_message(j_common_ptr decoder, int level) {
  int code = decoder->err->msg_code;
  bool loses_pixels =
      code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC;
  if (level < 0 && loses_pixels) on_error(decoder);
}

static void destroy_decoder(void *decoder) { jpeg_destroy_decompress(decoder); }

static blob find_exif(j_decompress_ptr decoder, const char *name) {
  enum { LABEL_BYTES = 6 };
  for (jpeg_saved_marker_ptr marker = decoder->marker_list; marker; marker = marker->next) {
    blob segment = {name, marker->data, marker->data_length};
    if (segment.size > LABEL_BYTES && blob_starts_with(segment, "Exif"))
      return (blob){name, segment.bytes + LABEL_BYTES, segment.size - LABEL_BYTES};
  }
  return (blob){name};
}

/* Adobe's files, which are nearly all, store each ink inverted. */
static void inks_to_rgb(const uint8_t *inks, bool inverted, int width, uint8_t *out_pixels) {
  int flip = inverted ? 0 : 0xFF;
  for (int x = 0; x < width; x++, inks += 4)
    for (int channel = 0; channel < IMAGE_CHANNELS; channel++)
      *out_pixels++ = (uint8_t)(((inks[channel] ^ flip) * (inks[3] ^ flip) + 127) / 255);
}

image decode_jpeg(blob contents) {
  struct jpeg_error_mgr *errors = jpeg_std_error(allocate(1, sizeof *errors));
  errors->error_exit = on_error;
  errors->emit_message = on_message;
  j_decompress_ptr decoder = allocate(1, sizeof *decoder);
  decoder->err = errors;
  decoder->client_data = (void *)contents.name;
  jpeg_create_decompress(decoder);
  defer(destroy_decoder, decoder);

  jpeg_mem_src(decoder, contents.bytes, contents.size);
  jpeg_save_markers(decoder, EXIF_MARKER, 0xFFFF);
  jpeg_read_header(decoder, TRUE);
  image picture = new_image(decoder->image_width, decoder->image_height, contents.name);
  uint8_t *inks = decoder->out_color_space == JCS_CMYK ? allocate(picture.width, 4) : NULL;
  if (!inks) decoder->out_color_space = JCS_RGB;
  jpeg_start_decompress(decoder);
  for (int y = 0; y < picture.height; y++) {
    JSAMPROW row = inks ? inks : image_pixel(picture, 0, y);
    jpeg_read_scanlines(decoder, &row, 1);
    if (inks) inks_to_rgb(inks, decoder->saw_Adobe_marker, picture.width, image_pixel(picture, 0, y));
  }
  return turn_upright(picture, find_exif(decoder, contents.name));
}
