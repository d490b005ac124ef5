// The inverse DCT, from 8 x 8 coefficients to 8, 4, 2 or 1 samples along each side. It is in integers throughout, and
// has libjpeg's weights and roundings, so it gives the very same samples.

// No encoder's output comes near these limits. Beyond them, libjpeg's results depend on the processor.
#define MAX_COEFFICIENT 8191
#define MAX_SAMPLE 511

// Transforms eight values into `side` values, which are rounded after dropping `bits` bits. Mirror-image outputs have
// the same weights, except for the signs of the odd frequencies, so IDCT_WEIGHTS holds only the first half.
template <int side>
__device__ inline void transform(const int (&in)[8], int (&out)[side], int bits) {
    int shift = bits + (side < 8) + (side < 4);
#pragma unroll
    for (int x = 0; x < side / 2; x++) {
        int sums[2] = {1 << (shift - 1), 0};
#pragma unroll
        for (int frequency = 0; frequency < 8; frequency++)
            sums[frequency % 2] += IDCT_WEIGHTS[8 - side + x][frequency] * in[frequency];
        out[x] = (sums[0] + sums[1]) >> shift, out[side - 1 - x] = (sums[0] - sums[1]) >> shift;
    }
}

// Returns `value` if it is within the limit. Otherwise it clears `is_valid`, and returns 0 so that nothing overflows.
__device__ inline int within(int limit, int value, bool& is_valid) {
    if (value >= -limit && value <= limit) return value;
    is_valid = false;
    return 0;
}

__device__ inline uint8 to_sample(int value, bool& is_valid) {
    return clamped(within(MAX_SAMPLE, value, is_valid) + 128, 256);
}

// Writes a block's samples to `out`, and returns whether all values were within the limits. The quantised
// `coefficients` are THREADS apart and in zigzag order, and are left as zeros for the next block.
template <int side>
__device__ inline bool inverse_dct(int16* coefficients, const unsigned short* quantisation, uint8* out, int pitch) {
    bool is_valid = true;
    int in[8], result[side];
#pragma unroll 1
    for (int x = 0; x < 8; x++) {
#pragma unroll
        for (int y = 0; y < 8; y++)
            in[y] = within(MAX_COEFFICIENT, coefficients[ZIGZAG[y][x] * THREADS] * quantisation[ZIGZAG[y][x]], is_valid);
        transform<side>(in, result, 11);
#pragma unroll
        for (int y = 0; y < 8; y++)
            coefficients[ZIGZAG[y][x] * THREADS] = y < side ? within(MAX_COEFFICIENT, result[y % side], is_valid) : 0;
    }
#pragma unroll 1
    for (int y = 0; y < side; y++) {
#pragma unroll
        for (int x = 0; x < 8; x++) in[x] = coefficients[ZIGZAG[y][x] * THREADS], coefficients[ZIGZAG[y][x] * THREADS] = 0;
        transform<side>(in, result, 18);
        struct alignas(side) Row { uint8 samples[side]; } row;
#pragma unroll
        for (int x = 0; x < side; x++) row.samples[x] = to_sample(result[x], is_valid);
        *(Row*)(out + y * pitch) = row;
    }
    return is_valid;
}

// As `inverse_dct`, for any side. One sample needs only the DC coefficient, so the others must not have been stored.
__device__ inline bool write_samples(int side, int dc, int16* ac, const unsigned short* quantisation, uint8* out, int pitch) {
    bool is_valid = true;
    dc = within(MAX_COEFFICIENT, dc, is_valid);
    if (side == 1) {
        *out = to_sample((dc * quantisation[0] + 4) >> 3, is_valid);
        return is_valid;
    }
    ac[0] = dc;
    if (side == 2) return inverse_dct<2>(ac, quantisation, out, pitch) && is_valid;
    if (side == 4) return inverse_dct<4>(ac, quantisation, out, pitch) && is_valid;
    return inverse_dct<8>(ac, quantisation, out, pitch) && is_valid;
}
