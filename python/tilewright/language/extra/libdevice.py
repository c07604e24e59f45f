"""NVIDIA's libdevice: the device's C math library, element by element.

A function takes float32 or float64 unless its name or its purpose says otherwise. Narrower floats
are computed in float32 and rounded back.
"""

from tilewright.language.extra.overloads import overloaded as _overloaded
from tilewright.language.extra.overloads import real as _real
from tilewright.language.extra.overloads import rounded as _rounded

# Integers
clz = _overloaded("The number of leading zero bits.", clz="i>i", clzll="l>i")
popc = _overloaded("The number of set bits.", popc="i>i", popcll="l>i")
ffs = _overloaded("The position of the lowest set bit, from 1, or 0.", ffs="i>i", ffsll="l>i")
brev = _overloaded("The bits in reverse order.", brev="i>i", brevll="l>l")
byte_perm = _overloaded("Four bytes of x and y, picked by the nibbles of z.", byte_perm="iii>i")
mulhi = _overloaded(
    "The upper half of the product.", mulhi="ii>i", umulhi="uu>u", mul64hi="ll>l", umul64hi="qq>q"
)
mul24 = _overloaded("The product of the low 24 bits.", mul24="ii>i", umul24="uu>u")
sad = _overloaded("`abs(x - y) + z`.", sad="iiu>i", usad="uuu>u")
hadd = _overloaded("`(x + y) >> 1`, without overflow.", hadd="ii>i", uhadd="uu>u")
rhadd = _overloaded("`(x + y + 1) >> 1`, without overflow.", rhadd="ii>i", urhadd="uu>u")
abs = _overloaded("The magnitude.", fabsf="f>f", fabs="d>d", abs="i>i", llabs="l>l")

# Whole numbers and remainders
floor = _real("floor", "Rounds down.")
ceil = _real("ceil", "Rounds up.")
trunc = _real("trunc", "Rounds toward zero.")
round = _real("round", "Rounds to the nearest, and a tie away from zero.")
rint = _real("rint", "Rounds to the nearest, and a tie to even.")
nearbyint = _real("nearbyint", "The same as `rint`.")
llrint = _real("llrint", "`rint`, as int64.", "x>l")
llround = _real("llround", "`round`, as int64.", "x>l")
fmod = _real("fmod", "The remainder with the sign of x.", "xx>x")
remainder = _real("remainder", "`x - y * rint(x / y)`.", "xx>x")
fdim = _real("fdim", "`max(x - y, 0)`.", "xx>x")
saturatef = _overloaded("Clamps to [0, 1].", saturatef="f>f")

# The parts of a float
isnan = _overloaded("Whether x is a NaN.", isnanf="f>b", isnand="d>b")
isinf = _overloaded("Whether x is infinite.", isinff="f>b", isinfd="d>b")
finitef = _overloaded("Whether a float32 is finite.", finitef="f>b")
isfinited = _overloaded("Whether a float64 is finite.", isfinited="d>b")
signbit = _overloaded("Non-zero if the sign bit is set.", signbitf="f>i", signbitd="d>i")
copysign = _real("copysign", "x with the sign of y.", "xx>x")
nextafter = _real("nextafter", "The next float after x toward y.", "xx>x")
ldexp = _real("ldexp", "`x * 2 ** n` for an int32 n.", "xi>x")
scalbn = _real("scalbn", "The same as `ldexp`.", "xi>x")
logb = _real("logb", "The exponent, as a float.")
ilogb = _real("ilogb", "The exponent, as int32.", "x>i")

# Powers and logarithms
sqrt = _real("sqrt", "The square root.")
rsqrt = _real("rsqrt", "`1 / sqrt(x)`.")
cbrt = _real("cbrt", "The cube root.")
rcbrt = _real("rcbrt", "`1 / cbrt(x)`.")
exp = _real("exp", "`e ** x`.")
exp2 = _real("exp2", "`2 ** x`.")
exp10 = _real("exp10", "`10 ** x`.")
expm1 = _real("expm1", "`exp(x) - 1`.")
log = _real("log", "The natural logarithm.")
log2 = _real("log2", "The logarithm to base 2.")
log10 = _real("log10", "The logarithm to base 10.")
log1p = _real("log1p", "`log(1 + x)`.")
pow = _overloaded(
    "`x ** y` for a float or an int32 y.", powif="fi>f", powi="di>d", powf="ff>f", pow="dd>d"
)
fma = _real("fma", "`x * y + z`, rounded once.", "xxx>x")
hypot = _real("hypot", "The length of a vector of 2.", "xx>x")
rhypot = _real("rhypot", "`1 / hypot(...)`.", "xx>x")
norm3d = _real("norm3d", "The length of a vector of 3.", "xxx>x")
rnorm3d = _real("rnorm3d", "`1 / norm3d(...)`.", "xxx>x")
norm4d = _real("norm4d", "The length of a vector of 4.", "xxxx>x")
rnorm4d = _real("rnorm4d", "`1 / norm4d(...)`.", "xxxx>x")

# Trigonometry
sin = _real("sin", "The sine.")
cos = _real("cos", "The cosine.")
tan = _real("tan", "The tangent.")
sinpi = _real("sinpi", "`sin(pi * x)`.")
cospi = _real("cospi", "`cos(pi * x)`.")
asin = _real("asin", "The inverse sine.")
acos = _real("acos", "The inverse cosine.")
atan = _real("atan", "The inverse tangent.")
sinh = _real("sinh", "The hyperbolic sine.")
cosh = _real("cosh", "The hyperbolic cosine.")
tanh = _real("tanh", "The hyperbolic tangent.")
asinh = _real("asinh", "The inverse of `sinh`.")
acosh = _real("acosh", "The inverse of `cosh`.")
atanh = _real("atanh", "The inverse of `tanh`.")
atan2 = _real("atan2", "The angle of a point, given y and then x.", "xx>x")

# Special functions
erf = _real("erf", "The error function.")
erfc = _real("erfc", "`1 - erf(x)`.")
erfcx = _real("erfcx", "`exp(x * x) * erfc(x)`.")
erfinv = _real("erfinv", "The inverse of `erf`.")
erfcinv = _real("erfcinv", "The inverse of `erfc`.")
normcdf = _real("normcdf", "The standard normal distribution function.")
normcdfinv = _real("normcdfinv", "The inverse of `normcdf`.")
tgamma = _real("tgamma", "The gamma function.")
lgamma = _real("lgamma", "`log(abs(tgamma(x)))`.")
j0 = _real("j0", "The Bessel function of the first kind and order 0.")
j1 = _real("j1", "The Bessel function of the first kind and order 1.")
jn = _real("jn", "The Bessel function of the first kind, given an order and x.", "ix>x")
y0 = _real("y0", "The Bessel function of the second kind and order 0.")
y1 = _real("y1", "The Bessel function of the second kind and order 1.")
yn = _real("yn", "The Bessel function of the second kind, given an order and x.", "ix>x")
cyl_bessel_i0 = _real("cyl_bessel_i0", "The modified Bessel function of order 0.")
cyl_bessel_i1 = _real("cyl_bessel_i1", "The modified Bessel function of order 1.")

# Fast approximations
fast_sinf = _overloaded("Approximates `sin`.", fast_sinf="f>f")
fast_cosf = _overloaded("Approximates `cos`.", fast_cosf="f>f")
fast_tanf = _overloaded("Approximates `tan`.", fast_tanf="f>f")
fast_tanhf = _overloaded("The same as `tanh`.", tanhf="f>f")
fast_expf = _overloaded("Approximates `exp`.", fast_expf="f>f")
fast_exp10f = _overloaded("Approximates `exp10`.", fast_exp10f="f>f")
fast_logf = _overloaded("Approximates `log`.", fast_logf="f>f")
fast_log2f = _overloaded("Approximates `log2`.", fast_log2f="f>f")
fast_log10f = _overloaded("Approximates `log10`.", fast_log10f="f>f")
fast_powf = _overloaded("Approximates `pow`.", fast_powf="ff>f")
fast_dividef = _overloaded("Approximates `x / y`.", fast_fdividef="ff>f")
rcp64h = _overloaded("Approximates `1 / x` in the upper half of a float64.", rcp64h="d>d")

# Arithmetic with a chosen rounding
add_rn, add_rz, add_rd, add_ru = _rounded("`x + y`", fadd="ff>f", dadd="dd>d")
sub_rn, sub_rz, sub_rd, sub_ru = _rounded("`x - y`", fsub="ff>f", dsub="dd>d")
mul_rn, mul_rz, mul_rd, mul_ru = _rounded("`x * y`", fmul="ff>f", dmul="dd>d")
div_rn, div_rz, div_rd, div_ru = _rounded("`x / y`", fdiv="ff>f", ddiv="dd>d")
rcp_rn, rcp_rz, rcp_rd, rcp_ru = _rounded("`1 / x`", frcp="f>f", drcp="d>d")
sqrt_rn, sqrt_rz, sqrt_rd, sqrt_ru = _rounded("The square root", fsqrt="f>f", dsqrt="d>d")
fma_rn, fma_rz, fma_rd, fma_ru = _rounded("`x * y + z`", fmaf="fff>f", fma="ddd>d")
rsqrt_rn = _overloaded("`1 / sqrt(x)`, rounded to the nearest even.", frsqrt_rn="f>f")

# Conversions
double2float_rn, double2float_rz, double2float_rd, double2float_ru = _rounded(
    "float64 to float32", double2float="d>f"
)
double2int_rn, double2int_rz, double2int_rd, double2int_ru = _rounded(
    "float64 to int32", double2int="d>i"
)
double2uint_rn, double2uint_rz, double2uint_rd, double2uint_ru = _rounded(
    "float64 to the bits of a uint32", double2uint="d>i"
)
double2ll_rn, double2ll_rz, double2ll_rd, double2ll_ru = _rounded(
    "float64 to int64", double2ll="d>l"
)
double2ull_rn, double2ull_rz, double2ull_rd, double2ull_ru = _rounded(
    "float64 to the bits of a uint64", double2ull="d>l"
)
float2int_rn, float2int_rz, float2int_rd, float2int_ru = _rounded(
    "float32 to int32", float2int="f>i"
)
float2uint_rn, float2uint_rz, float2uint_rd, float2uint_ru = _rounded(
    "float32 to the bits of a uint32", float2uint="f>i"
)
float2ll_rn, float2ll_rz, float2ll_rd, float2ll_ru = _rounded("float32 to int64", float2ll="f>l")
float2ull_rn, float2ull_rz, float2ull_rd, float2ull_ru = _rounded(
    "float32 to the bits of a uint64", float2ull="f>l"
)
int2float_rn, int2float_rz, int2float_rd, int2float_ru = _rounded(
    "int32 to float32", int2float="i>f"
)
uint2float_rn, uint2float_rz, uint2float_rd, uint2float_ru = _rounded(
    "uint32 to float32", uint2float="u>f"
)
ll2float_rn, ll2float_rz, ll2float_rd, ll2float_ru = _rounded("int64 to float32", ll2float="l>f")
ull2float_rn, ull2float_rz, ull2float_rd, ull2float_ru = _rounded(
    "uint64 to float32", ull2float="q>f"
)
ll2double_rn, ll2double_rz, ll2double_rd, ll2double_ru = _rounded(
    "int64 to float64", ll2double="l>d"
)
ull2double_rn, ull2double_rz, ull2double_rd, ull2double_ru = _rounded(
    "uint64 to float64", ull2double="q>d"
)
int2double_rn = _overloaded("int32 to float64.", int2double_rn="i>d")
uint2double_rn = _overloaded("uint32 to float64.", uint2double_rn="u>d")
int_as_float = _overloaded("The bits of an int32 as a float32.", int_as_float="i>f")
uint_as_float = _overloaded("The bits of a uint32 as a float32.", uint_as_float="u>f")
float_as_int = _overloaded("The bits of a float32 as an int32.", float_as_int="f>i")
float_as_uint = _overloaded("The same as `float_as_int`.", float_as_uint="f>i")
longlong_as_double = _overloaded("The bits of an int64 as a float64.", longlong_as_double="l>d")
double_as_longlong = _overloaded("The bits of a float64 as an int64.", double_as_longlong="d>l")
hiloint2double = _overloaded("A float64 from its upper and lower bits.", hiloint2double="ii>d")
double2hiint = _overloaded("The upper bits of a float64.", double2hiint="d>i")
double2loint = _overloaded("The lower bits of a float64.", double2loint="d>i")
