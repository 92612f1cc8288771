// Exercises libc, libm and libcrypto in several threads. Prints a digest of the results, the paths
// of the three libraries, and how often it called one function of each.
// cc: -fno-builtin -lm
#include "fact.h"
#include <ctype.h>
#include <dlfcn.h>
#include <fenv.h>
#include <math.h>
#include <regex.h>
#include <setjmp.h>
#include <stdint.h>
#include <wchar.h>

enum { THREADS = 3, ROUNDS = 2 };

static __thread uint64_t digest;
static void *crypto;

static void mix(const void *bytes, size_t size) {
    for (size_t at = 0; at < size; at++)
        digest = (digest ^ ((const unsigned char *)bytes)[at]) * 0x100000001b3;
}

static void mix_number(long number) { mix(&number, sizeof number); }
static void mix_real(double real) { mix(&real, sizeof real); }
static void mix_text(const char *text) { mix(text, strlen(text)); }
static int by_byte(const void *one, const void *other) { return *(char *)one - *(char *)other; }

static void use_libc(unsigned seed) {
    static const size_t sizes[] = {1, 7, 24, 45, 100, 300, 5000};
    for (size_t index = 0; index < sizeof sizes / sizeof *sizes; index++) {
        size_t size = sizes[index];
        char *one = calloc(size + 9, 1), *other = realloc(malloc(1), size + 9);
        memset(one, 'a' + seed % 20 + index, size);
        one[size / 2] = 'Z';
        mix_number((char *)mempcpy(other, one, size + 1) - other);
        memmove(one + 1, one, size);
        mix(one, size + 1);
        mix_number((memcmp(one, other, size) > 0) + 2 * (strcmp(one, other) > 0) + 4 * (strcasecmp(one, other) > 0));
        mix_number(strchr(other, 'Z') - other + strrchr(one, 'Z') - one + strnlen(one, 99) + strcspn(one, "YZ"));
        mix_number((char *)memchr(other, 'Z', size) - other + strstr(one, "Z") - one);
        mix_text(strcat(strcpy(other, "x"), one));
        free(one);
        free(other);
    }
    char text[200], *rest;
    snprintf(text, sizeof text, "%u %#x %-8s %.9g %e %c", seed, seed, "pear", seed / 7.0, seed * 1e9, toupper('q'));
    mix_text(text);
    mix_number(strtol(text, &rest, 10));
    mix_real(strtod(rest, NULL));
    int number;
    must(sscanf(text, "%*d %i", &number) == 1);
    mix_number(lldiv(number * 1001L, 13).rem + rand_r(&seed));
    regex_t pattern;
    regmatch_t match;
    must(!regcomp(&pattern, "p[a-e]+r", REG_EXTENDED) && !regexec(&pattern, text, 1, &match, 0));
    mix(&match, sizeof match);
    regfree(&pattern);
    qsort(text, strlen(text), 1, by_byte);
    mix_text(text);
    wchar_t wide[200];
    wmemset(wide, L'w', 200);
    mix_number(mbstowcs(wide, text, 200) + wcslen(wide));
    mix(wide, sizeof wide);
    struct tm date;
    time_t time = seed;
    strftime(text, sizeof text, "%A %F %T", gmtime_r(&time, &date));
    mix_text(text);
    jmp_buf back;
    if (!setjmp(back))
        longjmp(back, 1);
}

static void use_libm(unsigned seed) {
#define EACH(s)                                                                                   \
    {sin##s, cos##s, tan##s, asin##s, acos##s, atan##s, sinh##s, tanh##s, exp##s, exp2##s,        \
     expm1##s, log##s, log2##s, log10##s, log1p##s, sqrt##s, erf##s, tgamma##s, j0##s, floor##s,  \
     rint##s, round##s}
    double (*const doubles[])(double) = EACH();
    float (*const floats[])(float) = EACH(f);
    long double (*const longs[])(long double) = EACH(l);
    double x = (seed % 89 + 5) / 100.0;
    for (size_t index = 0; index < sizeof doubles / sizeof *doubles; index++) {
        mix_real(doubles[index](x));
        mix_real(floats[index](x));
        mix_real(longs[index](x));
    }
    mix_real(pow(x, 3.3) + powf(x, 1.7) + atan2(x, 2) + hypot(x, 3) + fmod(77, x) + fma(x, x, x) + cbrt(x));
    mix_number(lround(x * 1000) + ilogb(x) + fegetround());
}

// libcrypto's headers are not installed for every architecture, so every argument is passed as a
// long.
#define CRYPTO(name, ...) call_crypto(#name, (long[8]){__VA_ARGS__})
#define P (long)

static long call_crypto(const char *name, long *a) {
    long (*function)(long, long, long, long, long, long, long, long) = dlsym(crypto, name);
    must(function);
    return function(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]);
}

static void use_libcrypto(unsigned seed) {
    unsigned char in[512], out[600];
    long state[64];
    for (size_t at = 0; at < sizeof in; at++)
        in[at] = at * seed >> 3;
#define HASH(name, size)                                                                          \
    CRYPTO(name##_Init, P state), CRYPTO(name##_Update, P state, P in, 500),                      \
        CRYPTO(name##_Final, P out, P state), mix(out, size)
    HASH(MD5, 16), HASH(SHA1, 20), HASH(SHA256, 32), HASH(SHA512, 64);
    CRYPTO(AES_set_encrypt_key, P in, 256, P state);
    CRYPTO(AES_cbc_encrypt, P in, P out, 64, P state, P(in + 64), 1);
    mix(out, 64);
    mix(out, (int)CRYPTO(EVP_EncodeBlock, P out, P in, 90));
    long context = CRYPTO(BN_CTX_new, 0), numbers[4];
    in[63] |= 1;
    for (int index = 0; index < 4; index++)
        numbers[index] = CRYPTO(BN_bin2bn, P(in + 64 * index), index == 2 ? 2 : 64);
    must((int)CRYPTO(BN_mod_exp, numbers[3], numbers[1], numbers[2], numbers[0], context));
    mix(out, (int)CRYPTO(BN_bn2bin, numbers[3], P out));
    for (int index = 0; index < 4; index++)
        CRYPTO(BN_free, numbers[index]);
    CRYPTO(BN_CTX_free, context);
}

// These algorithms load libcrypto's providers, which takes many thousands of calls.
static void use_providers(unsigned seed) {
    static const char *const hashes[] = {"SHA3-256", "BLAKE2b512", "SM3", "SHA384"};
    static const char *const ciphers[] = {"AES-256-GCM", "AES-128-CTR", "ChaCha20-Poly1305", "CAMELLIA-128-CBC", "DES-EDE3-CBC"};
    unsigned char in[512], out[600];
    int size;
    for (size_t at = 0; at < sizeof in; at++)
        in[at] = at * seed >> 2;
    for (size_t index = 0; index < sizeof hashes / sizeof *hashes; index++) {
        long hash = CRYPTO(EVP_get_digestbyname, P hashes[index]);
        must((int)CRYPTO(EVP_Digest, P in, sizeof in, P out, P &size, hash));
        mix(out, size);
        must(CRYPTO(HMAC, hash, P in, 20, P in, 99, P out, P &size));
        mix(out, size);
    }
    for (size_t index = 0; index < sizeof ciphers / sizeof *ciphers; index++) {
        long context = CRYPTO(EVP_CIPHER_CTX_new, 0), cipher = CRYPTO(EVP_get_cipherbyname, P ciphers[index]);
        must((int)CRYPTO(EVP_EncryptInit, context, cipher, P in, P(in + 32)));
        must((int)CRYPTO(EVP_EncryptUpdate, context, P out, P &size, P in, sizeof in));
        mix(out, size);
        CRYPTO(EVP_CIPHER_CTX_free, context);
    }
    long key = CRYPTO(EVP_PKEY_new_raw_private_key_ex, 0, P "ED25519", 0, P in, 32), length = 32;
    must(key && (int)CRYPTO(EVP_PKEY_get_raw_public_key, key, P out, P &length));
    mix(out, length);
    CRYPTO(EVP_PKEY_free, key);
}

static void (*const uses[])(unsigned) = {use_libc, use_libm, use_libcrypto, use_providers};
static size_t use_count = 3;
static uint64_t digests[THREADS][4];

static void *work(void *argument) {
    long thread = (long)argument;
    for (size_t use = 0; use < use_count; use++) {
        for (int round = 0; round < ROUNDS; round++)
            uses[use](12345 + 977 * (thread * ROUNDS + round));
        digests[thread][use] = digest;
        digest = 0;
    }
    return NULL;
}

static void print_path(const char *library, const char *function) {
    Dl_info found;
    must(dladdr(dlsym(crypto, function) ?: dlsym(RTLD_DEFAULT, function), &found));
    dprintf(1, "%s:%s\n", library, found.dli_fname);
    fact(function, THREADS * ROUNDS);
}

// With an argument, the program also uses libcrypto's providers.
int main(int argc, char **argv) {
    use_count += argc > 1 && argv[1];
    must(crypto = dlopen("libcrypto.so.3", RTLD_NOW));
    pthread_t threads[THREADS];
    for (long thread = 0; thread < THREADS; thread++)
        must(!pthread_create(&threads[thread], NULL, work, (void *)thread));
    for (int thread = 0; thread < THREADS; thread++) {
        pthread_join(threads[thread], NULL);
        for (size_t use = 0; use < use_count; use++)
            fact("digest", digests[thread][use]);
    }
    print_path("libc", "lldiv");
    print_path("libm", "cbrt");
    print_path("libcrypto", "EVP_EncodeBlock");
    return 0;
}
