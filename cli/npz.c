/* An .npz file is a zip archive of .npy files, stored or deflated. */
#include <limits.h>
#include <string.h>
#include <zlib.h>

#include "npy.h"

/* Offsets in the zip format's records. */
enum { END_COUNT = 10, END_DIRECTORY = 16, END_BYTES = 22 };
enum { LOCATOR_END64 = 8, LOCATOR_BYTES = 20, END64_COUNT = 32, END64_DIRECTORY = 48 };
enum {
  ENTRY_METHOD = 10,
  ENTRY_CRC = 16,
  ENTRY_PACKED_SIZE = 20,
  ENTRY_SIZE = 24,
  ENTRY_NAME_LENGTH = 28,
  ENTRY_EXTRA_LENGTH = 30,
  ENTRY_COMMENT_LENGTH = 32,
  ENTRY_MEMBER = 42,
  ENTRY_BYTES = 46
};
enum { MEMBER_NAME_LENGTH = 26, MEMBER_EXTRA_LENGTH = 28, MEMBER_BYTES = 30 };
enum { END_SIGNATURE = 0x06054B50, LOCATOR_SIGNATURE = 0x07064B50, ENTRY_SIGNATURE = 0x02014B50, ZIP64_EXTRA = 1 };
enum { STORED = 0, DEFLATED = 8, MOST_DEFLATE_RATIO = 1032 };

static uint64_t field(blob zip, uint64_t offset, int bytes) { return read_unsigned(zip, offset, bytes, false); }

static _Noreturn void fail_damaged(const char *name) {
  fail("'%s' is cut short or damaged; save it again with numpy.savez", name);
}

static blob slice(blob zip, uint64_t offset, uint64_t size) {
  if (offset > zip.size || size > zip.size - offset) fail_damaged(zip.name);
  return (blob){zip.name, zip.bytes + offset, size};
}

bool is_npz(blob contents) { return blob_starts_with(contents, "PK\3\4") || blob_starts_with(contents, "PK\5\6"); }

static uint64_t find_end_record(blob zip) {
  for (size_t end = zip.size; end >= END_BYTES; end--)
    if (field(zip, end - END_BYTES, 4) == END_SIGNATURE) return end - END_BYTES;
  fail_damaged(zip.name);
}

npz_archive open_npz(blob zip) {
  uint64_t end = find_end_record(zip);
  uint64_t count = field(zip, end + END_COUNT, 2), entry = field(zip, end + END_DIRECTORY, 4);
  if (end >= LOCATOR_BYTES && field(zip, end - LOCATOR_BYTES, 4) == LOCATOR_SIGNATURE) {
    uint64_t end64 = field(zip, end - LOCATOR_BYTES + LOCATOR_END64, 8);
    count = field(zip, end64 + END64_COUNT, 8);
    entry = field(zip, end64 + END64_DIRECTORY, 8);
  }
  if (count > zip.size / ENTRY_BYTES || count > INT_MAX) fail_damaged(zip.name);

  npz_archive archive = {zip, {(int)count, allocate(count, sizeof(char *))}, allocate(count, sizeof(uint64_t))};
  for (uint64_t i = 0; i < count; i++) {
    if (field(zip, entry, 4) != ENTRY_SIGNATURE) fail_damaged(zip.name);
    blob name = slice(zip, entry + ENTRY_BYTES, field(zip, entry + ENTRY_NAME_LENGTH, 2));
    archive.names.items[i] = copy_text((const char *)name.bytes, name.size);
    archive.entries[i] = entry;
    if (strcmp(file_extension(archive.names.items[i]), "pkl") == 0)
      fail("'%s' was written by torch.save; save tensor.numpy() with numpy.save", zip.name);
    entry += ENTRY_BYTES + name.size + field(zip, entry + ENTRY_EXTRA_LENGTH, 2) +
             field(zip, entry + ENTRY_COMMENT_LENGTH, 2);
  }
  return archive;
}

/* A 32-bit field of all ones means that the value is the next one in the entry's zip64 extra field. */
static uint64_t wide_field(blob zip, uint64_t offset, uint64_t *next_wide) {
  uint64_t value = field(zip, offset, 4);
  if (value != UINT32_MAX) return value;
  *next_wide += 8;
  return field(zip, *next_wide - 8, 8);
}

static uint64_t find_zip64_values(blob zip, uint64_t entry) {
  uint64_t extra = entry + ENTRY_BYTES + field(zip, entry + ENTRY_NAME_LENGTH, 2);
  uint64_t end = extra + field(zip, entry + ENTRY_EXTRA_LENGTH, 2);
  for (; extra < end; extra += 4 + field(zip, extra + 2, 2))
    if (field(zip, extra, 2) == ZIP64_EXTRA) return extra + 4;
  return zip.size;
}

static uInt at_most_uint(size_t bytes) { return bytes < UINT_MAX ? (uInt)bytes : UINT_MAX; }

static blob inflate_member(blob packed, uint64_t size) {
  if (size / MOST_DEFLATE_RATIO > packed.size) fail_damaged(packed.name);
  blob member = {packed.name, allocate(size, 1), size};
  z_stream stream = {.next_in = packed.bytes, .next_out = member.bytes};
  int result = inflateInit2(&stream, -MAX_WBITS);
  while (result == Z_OK) {
    stream.avail_in = at_most_uint(packed.size - stream.total_in);
    stream.avail_out = at_most_uint(size - stream.total_out);
    result = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  if (result != Z_STREAM_END) fail_damaged(packed.name);
  return member;
}

kiln_tensor read_npz_member(const npz_archive *archive, int index) {
  blob zip = archive->contents;
  uint64_t entry = archive->entries[index], next_wide = find_zip64_values(zip, entry);
  uint64_t size = wide_field(zip, entry + ENTRY_SIZE, &next_wide);
  uint64_t packed_size = wide_field(zip, entry + ENTRY_PACKED_SIZE, &next_wide);
  uint64_t start = wide_field(zip, entry + ENTRY_MEMBER, &next_wide);
  start += MEMBER_BYTES + field(zip, start + MEMBER_NAME_LENGTH, 2) + field(zip, start + MEMBER_EXTRA_LENGTH, 2);

  blob member = slice(zip, start, packed_size);
  member.name = join_path(zip.name, archive->names.items[index]);
  uint64_t method = field(zip, entry + ENTRY_METHOD, 2);
  if (method == DEFLATED) member = inflate_member(member, size);
  else if (method != STORED) fail("'%s' is compressed in a way that NumPy never uses; use numpy.savez", member.name);
  if (crc32_z(0, member.bytes, member.size) != field(zip, entry + ENTRY_CRC, 4)) fail_damaged(member.name);
  return parse_npy(member);
}
