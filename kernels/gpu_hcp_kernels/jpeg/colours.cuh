// Upsamples the planes, and converts YCbCr to RGB, with libjpeg's weights and roundings.

// Returns a plane's value at a pixel. Interpolation weighs the nearest sample 3 to 1 against the next, on each axis.
__device__ inline int upsampled(const uint8* samples, const Plane& plane, int x, int y) {
    samples += plane.start;
    if (plane.zoom_x * plane.zoom_y == 1) return samples[y * plane.pitch + x];
    int column = x / plane.zoom_x, row = y / plane.zoom_y;
    const uint8* near = samples + row * plane.pitch;
    if (!plane.is_interpolated) return near[column];
    int next_column = clamped(column + (x % 2 ? 1 : -1), plane.width);
    if (plane.zoom_y == 1) return (3 * near[column] + near[next_column] + 1 + x % 2) >> 2;
    const uint8* far = samples + clamped(row + (y % 2 ? 1 : -1), plane.height) * plane.pitch;
    int here = 3 * near[column] + far[column];
    if (plane.zoom_x == 1) return (here + 1 + y % 2) >> 2;
    return (3 * here + 3 * near[next_column] + far[next_column] + 8 - x % 2) >> 4;
}

// blockIdx.x is the file, and STRIPS blocks share its pixels. A pixel has red in its low byte, then green and blue.
KERNEL(THREADS) to_rgb(const uint8* headers, const uint8* layouts, const uint8* samples, int* pixels) {
    const Layout& layout = ((const Layout*)layouts)[blockIdx.x];
    bool is_grey = ((const Header*)headers)[blockIdx.x].components == 1;
    for (int i = blockIdx.y * THREADS + threadIdx.x; i < layout.width * layout.height; i += STRIPS * THREADS) {
        int y = i / layout.width, x = i % layout.width, luma = upsampled(samples, layout.planes[0], x, y);
        int cb = is_grey ? 0 : upsampled(samples, layout.planes[1], x, y) - 128;
        int cr = is_grey ? 0 : upsampled(samples, layout.planes[2], x, y) - 128;
        // JFIF's weights 1.402, 0.34414, 0.71414 and 1.772, in units of 1 / 65536.
        int red = luma + ((91881 * cr + 32768) >> 16), blue = luma + ((116130 * cb + 32768) >> 16);
        int green = luma + ((-22554 * cb - 46802 * cr + 32768) >> 16);
        pixels[layout.pixels_start + i] = clamped(red, 256) | clamped(green, 256) << 8 | clamped(blue, 256) << 16;
    }
}
