// Where the taps of a convolution or a pool read. There are always three spatial axes; the first may have length 1.
//
// Parameters, for axis d: IN_d and OUT_d (lengths), TAPS_d, STRIDE_d, DILATION_d, SPREAD_d, PAD_d, PITCH_d (the input's
// stride in memory); and IMAGE_PITCH, CHANNEL_PITCH.
#pragma once

constexpr int TAPS = TAPS_0 * TAPS_1 * TAPS_2;
constexpr bool SPREADS = SPREAD_0 * SPREAD_1 * SPREAD_2 > 1;

struct window_tap {
  int z, y, x;
  METHOD explicit window_tap(u32 number)
      : z(TAPS_0 == 1 ? 0 : number / (TAPS_1 * TAPS_2) * DILATION_0),
        y((TAPS_0 == 1 ? number / TAPS_2 : number / TAPS_2 % TAPS_1) * DILATION_1), x(number % TAPS_2 * DILATION_2) {}
};

// The window of one output pixel.
struct window {
  index_t image, z, y, x; // of its first tap
  index_t offset;         // of that tap, or of the image if the taps are spread

  // Pixels are numbered through the whole batch.
  METHOD void move_to(const parameters &P, uindex_t pixel) {
    x = index_t(pixel % OUT_2) * STRIDE_2 - PAD_2, pixel /= OUT_2;
    y = index_t(pixel % OUT_1) * STRIDE_1 - PAD_1, pixel /= OUT_1;
    z = index_t(pixel % OUT_0) * STRIDE_0 - PAD_0, image = pixel / OUT_0;
    offset = image * IMAGE_PITCH + (SPREADS ? 0 : z * PITCH_0 + y * PITCH_1 + x * PITCH_2);
  }

  METHOD bool covers(const parameters &P, window_tap tap) const {
    uindex_t a = z + tap.z, b = y + tap.y, c = x + tap.x;
    return (a < uindex_t(IN_0) * SPREAD_0) & (b < uindex_t(IN_1) * SPREAD_1) & (c < uindex_t(IN_2) * SPREAD_2) &
           (a % SPREAD_0 == 0) & (b % SPREAD_1 == 0) & (c % SPREAD_2 == 0);
  }

  METHOD index_t offset_of(const parameters &P, window_tap tap) const {
    if (!SPREADS) return offset + (tap.z * PITCH_0 + tap.y * PITCH_1 + tap.x * PITCH_2);
    return offset + (z + tap.z) / SPREAD_0 * PITCH_0 + (y + tap.y) / SPREAD_1 * PITCH_1 +
           (x + tap.x) / SPREAD_2 * PITCH_2;
  }
};
