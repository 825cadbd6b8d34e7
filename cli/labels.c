#include <iconv.h>
#include <inttypes.h>
#include <string.h>

#include "classes.h"

static bool is_utf8(const char *text) {
  for (int length; *text; text += length)
    if ((length = utf8_length(text)) == 0) return false;
  return true;
}

static char *transcode(blob contents, const char *encoding) {
  size_t unread = contents.size, room = 3 * contents.size;
  char *from = (char *)contents.bytes, *text = allocate(room + 1, 1), *to = text;
  iconv_t converter = iconv_open("UTF-8", encoding);
  bool opened = (intptr_t)converter != -1;
  bool converted = opened && iconv(converter, &from, &unread, &to, &room) != (size_t)-1;
  if (opened) iconv_close(converter);
  if (!converted) fail("'%s' is not text in a known encoding; save it as UTF-8", contents.name);
  return text;
}

static char *decode_text(blob contents) {
  if (blob_starts_with(contents, "\xFF\xFE") || blob_starts_with(contents, "\xFE\xFF"))
    return transcode(contents, "UTF-16");
  if (memchr(contents.bytes, 0, contents.size)) fail("'%s' is not text; save the labels as UTF-8", contents.name);
  char *text = copy_text((const char *)contents.bytes, contents.size);
  if (starts_with(text, "\xEF\xBB\xBF")) return text + 3;
  return is_utf8(text) ? text : transcode(contents, "WINDOWS-1252");
}

/* Spreadsheets put a name that holds a comma in quotes, and double the quotes inside it. */
static const char *unquote(const char *name) {
  size_t length = strlen(name), kept = 0;
  if (length < 2 || name[0] != '"' || name[length - 1] != '"') return name;
  char *plain = allocate(length, 1);
  for (size_t i = 1; i + 1 < length; i++) {
    if (name[i] == '"' && name[++i] != '"') return name;
    plain[kept++] = name[i];
  }
  return plain;
}

static text_list split_lines(char *text) {
  *strchrnul(text, '\x1A') = '\0'; /* DOS's mark for the end of a file */
  text_list lines = split_text(text, strchr(text, '\n') ? '\n' : '\r');
  for (int i = 0; i < lines.count; i++) lines.items[i] = unquote(lines.items[i]);
  return lines;
}

static text_list without_blanks(text_list lines) {
  text_list kept = {0, allocate(lines.count, sizeof *kept.items)};
  for (int i = 0; i < lines.count; i++)
    if (*lines.items[i]) kept.items[kept.count++] = lines.items[i];
  return kept;
}

text_list parse_labels(blob contents, int64_t class_count) {
  text_list lines = split_lines(decode_text(contents));
  text_list names = without_blanks(lines);
  const char *first = names.count > 0 ? names.items[0] : "";
  bool is_json = first[0] == '{' || strcmp(first, "[") == 0 || starts_with(first, "[\"");
  if (is_json) fail("'%s' looks like JSON; labels are plain text, with one name on each line", contents.name);
  if (names.count == class_count) return names;

  /* Otherwise blank lines may stand for classes that have no name, as in COCO's list of 91. */
  while (lines.count > 0 && !*lines.items[lines.count - 1]) lines.count--;
  if (lines.count == class_count) return lines;
  fail("'%s' has %d labels, but the output has %" PRId64 " classes; give one name on each line, with no heading%s",
       contents.name, names.count, class_count,
       names.count + 1 == class_count ? " (is a first class, 'background', missing?)" : "");
}
