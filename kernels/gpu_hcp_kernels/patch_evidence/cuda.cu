// A logit is a cosine times 60 or so, so no exponential overflows.

// Each thread takes one patch, and writes 1 over the sum of its exponentials of the first `background` words.
KERNEL(THREADS) softmax_scales(const bfloat16* logits, float* scales, int patches, int words, int background) {
    int patch = blockIdx.x * THREADS + threadIdx.x;
    if (patch >= patches) return;
    const EightNumbers* row = (const EightNumbers*)(logits + (int64)patch * words);
    float sum = 0;
#pragma unroll 4
    for (int first = 0; first < background; first += 8) {
        EightNumbers group = row[first / 8];
        for (int i = 0; i < 8; i++) sum += first + i < background ? expf(group.values[i]) : 0;
    }
    scales[patch] = 1 / sum;
}

// blockIdx.x is the photo, and each thread takes one word.
KERNEL(THREADS) reduce_patches(const bfloat16* logits, const float* scales, float* evidence, int patches, int words) {
    int word = blockIdx.y * THREADS + threadIdx.x;
    if (word >= words) return;
    const bfloat16* column = logits + (int64)blockIdx.x * patches * words + word;
    float best = 0, second = 0, sum = 0;
#pragma unroll 8
    for (int patch = 0; patch < patches; patch++) {
        float probability = expf(column[(int64)patch * words]) * own(scales, patches)[patch];
        second = fmaxf(second, fminf(best, probability)), best = fmaxf(best, probability), sum += probability;
    }
    float* out = own(evidence, 3 * words) + word;
    out[0] = best, out[words] = second, out[2 * words] = sum;
}
