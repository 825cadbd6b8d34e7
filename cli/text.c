#include "text.h"

#include <ctype.h>
#include <string.h>

char *trim_text(const char *text, size_t length) {
  while (length > 0 && isspace((unsigned char)text[length - 1])) length--;
  size_t start = 0;
  while (start < length && isspace((unsigned char)text[start])) start++;
  return copy_text(text + start, length - start);
}

text_list split_text(const char *text, char separator) {
  text_list list = {.count = 1};
  for (const char *at = text; *at; at++) list.count += *at == separator;
  list.items = allocate(list.count, sizeof *list.items);
  for (int i = 0; i < list.count; i++) {
    const char *end = strchrnul(text, separator);
    list.items[i] = trim_text(text, end - text);
    text = end + 1;
  }
  return list;
}

const char *append_text(const char *list, const char *separator, const char *item) {
  return list ? format_text("%s%s%s", list, separator, item) : item;
}

bool starts_with(const char *text, const char *prefix) { return strncmp(text, prefix, strlen(prefix)) == 0; }

bool matches_pattern(const char *pattern, const char *name) {
  const char *star = strchr(pattern, '*');
  if (!star) return strcmp(pattern, name) == 0;
  size_t head = star - pattern, tail = strlen(star + 1), length = strlen(name);
  return length >= head + tail && strncmp(name, pattern, head) == 0 && strcmp(name + length - tail, star + 1) == 0;
}

enum { LONGEST_WORD = 64 };

/* Drops case, '-' and '_', so that min-shapes is no distance from minShapes. Returns the length. */
static int fold_word(const char *word, char out_folded[LONGEST_WORD]) {
  int length = 0;
  for (; *word && length < LONGEST_WORD; word++)
    if (*word != '-' && *word != '_') out_folded[length++] = (char)tolower((unsigned char)*word);
  return length;
}

static int least(int a, int b) { return a < b ? a : b; }

/* Counts insertions, deletions, replacements and swaps of neighbours. */
static int edit_distance(const char *a, int a_length, const char *b, int b_length) {
  int cost[LONGEST_WORD + 1][LONGEST_WORD + 1] = {{0}};
  for (int i = 0; i <= a_length; i++) cost[i][0] = i;
  for (int j = 0; j <= b_length; j++) cost[0][j] = j;
  for (int i = 1; i <= a_length; i++) {
    for (int j = 1; j <= b_length; j++) {
      cost[i][j] = least(least(cost[i - 1][j], cost[i][j - 1]) + 1, cost[i - 1][j - 1] + (a[i - 1] != b[j - 1]));
      bool swapped = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
      if (swapped) cost[i][j] = least(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost[a_length][b_length];
}

void offer_correction(correction *search, const char *candidate) {
  char typed[LONGEST_WORD], offered[LONGEST_WORD];
  int typed_length = fold_word(search->typed, typed), offered_length = fold_word(candidate, offered);
  int distance = edit_distance(typed, typed_length, offered, offered_length);
  bool abbreviates = typed_length >= 3 && typed_length < offered_length && memcmp(typed, offered, typed_length) == 0;
  if (!abbreviates && distance > (typed_length + 1) / 4) return;
  if (search->best && search->distance <= distance) return;
  search->best = candidate;
  search->distance = distance;
}

int utf8_length(const char *text) {
  const unsigned char *bytes = (const unsigned char *)text;
  if (bytes[0] < 0x80) return 1;
  if (bytes[0] < 0xC2 || bytes[0] > 0xF4) return 0;
  int length = bytes[0] < 0xE0 ? 2 : bytes[0] < 0xF0 ? 3 : 4;
  uint32_t point = bytes[0] & (0x7F >> length);
  for (int i = 1; i < length; i++) {
    if ((bytes[i] & 0xC0) != 0x80) return 0;
    point = point << 6 | (bytes[i] & 0x3F);
  }
  static const uint32_t first_point[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
  bool surrogate = point >= 0xD800 && point <= 0xDFFF;
  return point >= first_point[length] && point <= 0x10FFFF && !surrogate ? length : 0;
}

char *mask_control_characters(char *text) {
  for (char *at = text; *at; at++)
    if (iscntrl((unsigned char)*at) && *at != '\n' && *at != '\t') *at = '?';
  return text;
}

const char *printable(const char *text) { return mask_control_characters(copy_text(text, strlen(text))); }
