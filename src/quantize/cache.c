/* TensorRT's calibration cache: a header line, then "<tensor>: <the bits of its float32 scale, in hex>". */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "quantize/calibration.h"

const char *kiln_cache_header(kiln_calibration_method method) {
  return method == KILN_CALIBRATE_MIN_MAX      ? "TRT-8600-MinMaxCalibration"
         : method == KILN_CALIBRATE_PERCENTILE ? "TRT-8600-LegacyCalibration"
                                               : "TRT-8600-EntropyCalibration2";
}

const char *kiln_calibration_text(kiln_arena *arena, const kiln_calibration *calibration) {
  kiln_text text = {.arena = arena};
  kiln_print(&text, "%s\n", calibration->header);
  KILN_EACH(item, calibration->entries) {
    const kiln_scale_entry *entry = *item;
    if (strpbrk(entry->tensor, "\r\n"))
      kiln_raise(KILN_UNSUPPORTED, "a calibration cache cannot hold the line break in tensor '%s'; rename the tensor",
                 entry->tensor);
    uint32_t bits;
    memcpy(&bits, &entry->scale, sizeof bits);
    kiln_print(&text, "%s: %08" PRIx32 "\n", entry->tensor, bits);
  }
  return kiln_text_string(&text);
}

/* ---- Reading */

static char *put_utf8(char *to, uint32_t code) {
  int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  *to++ = (char)(more ? 0xff80 >> more | code >> 6 * more : code);
  while (more--) *to++ = (char)(0x80 | (code >> 6 * more & 0x3f));
  return to;
}

/* A copy in UTF-8, without a byte-order mark. PowerShell's '>' and Notepad's "Unicode" write UTF-16. */
static kiln_text decode(kiln_arena *arena, kiln_bytes cache) {
  const uint8_t *bytes = cache.data;
  bool big = cache.size >= 2 && !memcmp(bytes, "\xfe\xff", 2),
       little = cache.size >= 2 && !memcmp(bytes, "\xff\xfe", 2);
  char *text = kiln_allocate(arena, cache.size + 1, big || little ? 2 : 1), *end = text;
  if (!big && !little) {
    size_t mark = cache.size >= 3 && !memcmp(bytes, "\xef\xbb\xbf", 3) ? 3 : 0;
    if (cache.size) end = mempcpy(text, bytes + mark, cache.size - mark);
  }
  for (size_t at = 2, high = 0; (big || little) && at + 1 < cache.size; at += 2) {
    uint32_t unit = (uint32_t)bytes[at + little] << 8 | bytes[at + big];
    if ((unit & 0xfc00) != 0xd800) end = put_utf8(end, high ? 0x10000 + ((high & 0x3ff) << 10 | (unit & 0x3ff)) : unit);
    high = (unit & 0xfc00) == 0xd800 ? unit : 0;
  }
  while (end > text && !end[-1]) end--; /* C programs often save the terminator too. */
  return (kiln_text){arena, text, (size_t)(end - text)};
}

static _Noreturn void reject_line(int number, const char *line, const char *problem) {
  kiln_raise(KILN_INVALID_ARGUMENT, "line %d of the calibration cache, '%.80s', %s", number, line, problem);
}

static void parse_entry(kiln_calibration *into, int number, char *line) {
  char *colon = strrchr(line, ':');
  if (!colon || colon == line) reject_line(number, line, "is no entry; write 'tensor: 3c010204'");
  const char *digits = colon + 1 + strspn(colon + 1, " \t");
  if (digits[0] == '0' && tolower((unsigned char)digits[1]) == 'x') digits += 2;
  size_t count = strspn(digits, "0123456789abcdefABCDEF");
  if (count < 1 || count > 8 || digits[count])
    reject_line(number, line, "has no scale; write the bits of a float32 in hex, such as 3c010204 for 1/127");
  uint32_t bits = (uint32_t)strtoul(digits, NULL, 16);
  float scale;
  memcpy(&scale, &bits, sizeof scale);
  if (scale < 0) reject_line(number, line, "has a negative scale; calibrate again");
  *colon = '\0';
  kiln_calibration_put(into, line, scale);
}

static const kiln_calibration *parse_lines(kiln_arena *arena, kiln_text text) {
  kiln_calibration *parsed = kiln_calibration_copy(arena, NULL);
  if (strlen(text.data) < text.length)
    kiln_raise(KILN_INVALID_ARGUMENT,
               "the calibration cache is not text; give the file that starts with a line such as '%s'", parsed->header);
  int number = 0;
  for (char *line = text.data, *next; *line; line = next) {
    char *end = line + strcspn(line, "\r\n");
    next = end + strspn(end, "\r"); /* Text mode twice over makes CR CR LF. */
    next += *next == '\n';
    number++;
    while (end > line && isspace((unsigned char)end[-1])) end--;
    *end = '\0';
    if (!strncmp(line, "TRT-", 4) && !strchr(line, ':')) parsed->header = line;
    else if (end > line) parse_entry(parsed, number, line);
  }
  if (!parsed->entries.count) kiln_raise(KILN_INVALID_ARGUMENT, "the calibration cache has no scales; calibrate again");
  return parsed;
}

void kiln_calibration_parse(kiln_calibration *calibration, kiln_bytes cache) {
  kiln_arena *scratch = kiln_arena_create(calibration->arena);
  const kiln_calibration *parsed = parse_lines(scratch, decode(scratch, cache));
  calibration->header = kiln_string(calibration->arena, parsed->header, strlen(parsed->header));
  KILN_EACH(entry, parsed->entries) kiln_calibration_put(calibration, (*entry)->tensor, (*entry)->scale);
  kiln_arena_destroy(scratch);
}
