// This header is prepended to every cuda.cu. Blocks are one-dimensional, and blockIdx.x is the image or the region. The
// kernels use no warp operations and only static shared memory, so they fit any NVIDIA GPU, and the tests can run the
// same source on a CPU.

#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)

// Loops over the items from 0 to count - 1, which are divided among the block's threads.
#define EACH(item, count) for (int item = threadIdx.x; item < (count); item += blockDim.x)

typedef unsigned char uint8;
typedef short int16;
typedef long long int64;
typedef unsigned long long uint64;

// Returns this block's part of an array that holds `size` values for each image or region.
template <typename T>
__device__ inline T* own(T* array, int size) {
    return array + (int64)blockIdx.x * size;
}

__device__ inline int clamped(int index, int size) { return min(max(index, 0), size - 1); }

// Reflects an index about the first and the last pixel, without repeating them.
__device__ inline int mirrored(int index, int size) { return size - 1 - abs(size - 1 - abs(index)); }

__device__ inline float grey_at(const uint8* image, int y, int x) {
    const uint8* rgb = image + (y * SIDE + x) * 3;
    return LUMA[0] * rgb[0] + LUMA[1] * rgb[1] + LUMA[2] * rgb[2];
}

// Returns atan2(y, x) in turns from 0 to 1, by the same polynomial as planes/cpu.py.
__device__ inline float turns(float y, float x) {
    float across = fabsf(x), up = fabsf(y);
    float ratio = fminf(across, up) / fmaxf(fmaxf(across, up), 1e-30f), s = ratio * ratio;
    float series = 0.999866f + s * (-0.3302995f + s * (0.180141f + s * (-0.085133f + s * 0.0208351f)));
    float angle = series * ratio * 0.15915494f;
    if (up > across) angle = 0.25f - angle;
    if (x < 0) angle = 0.5f - angle;
    return y < 0 ? 1 - angle : angle;
}

// A bfloat16 number is the high half of a float.
struct bfloat16 {
    unsigned short bits;

    __device__ operator float() const { return __uint_as_float((unsigned)bits << 16); }

    // Rounds to the nearest, and a tie to even.
    __device__ static bfloat16 of(float value) {
        unsigned all = __float_as_uint(value);
        return {(unsigned short)(value == value ? (all + 0x7FFF + (all >> 16 & 1)) >> 16 : 0x7FC0)};
    }
};

// Eight numbers that are loaded or stored at once.
struct alignas(16) EightNumbers {
    bfloat16 values[8];
};
