"""The words by which people name good parts, defective ones, and batches of either."""

import re
import unicodedata

from mptrain.runtime.patterns import deferred


def plain(text: str) -> str:
    """Return the text in lower case and without accents."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    return unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", letters))


def _any_of(*lines: str) -> re.Pattern[str]:
    return deferred("|".join(plain(" ".join(lines)).split()))


# Each entry is a regular expression for a whole word.
GOOD = _any_of(
    r"goods? ok(ay)? pass(ed|es|ing)? normal(s|e|es|i)? nominal accept(s|ed|able)? approved",
    r"conform(s|ing|ant|ity|e|es|i)? compliant healthy intact flawless faultless perfect golden go",
    r"qualified regular correct gut(e|teile?)? io fehlerfrei\w* bon(ne)?s? buen[oa]s? buon[oaie]",
    r"bo[am]s? bons aprovad[oa]s? aprobad[oa]s? aceptad[oa]s? correct[oa]s? goed(gekeurd)? bra",
    r"godk[aäe]n[dt]\w* dobr[eyaáé] iyi sağlam hyvä\w* baik bagus tốt đạt годн\w+ хорош\w+",
    r"норм\w* καλ[αοη] جيد سليم תקין ดี",
)
DEFECTIVE = _any_of(
    r"bad ngs? nok(ay)? ko nc nogo def defe[ck]t\w* reject\w* fail(s|ed|ing|ures?)? faults?",
    r"faulty anomal\w+ abnormal\w* anormal\w* scrap(ped)? flaw(s|ed)? damage[ds]? broken",
    r"outliers? rework discard(s|ed)? wrong errors? irregular incorrect schlecht\w* nio ausschuss",
    r"fehler(haft\w*|teile?)? mauvaise?s? défauts? rebuts? rejet\w* mal[oa]s? rechaz\w+ ruim ruins",
    r"defeit\w+ reprovad[oa]s? difett\w+ scart[oi] cattiv[oaie] slecht fout afgekeurd afkeur",
    r"dålig\w* underkän\w+ wadliw\w+ złe vadn\w+ špatn\w+ kötü hatalı kusurlu bozuk huono\w*",
    r"viallin\w+ cacat rusak lỗi xấu брак\w* дефект\w* плох\w+ негодн\w+ معيب תקול เสีย",
)
# What a defect may look like. A good part may have a little of it too.
DEFECT_KINDS = _any_of(
    r"crack(s|ed)? scratch(es|ed)? dent(s|ed)? chipped stain(s|ed)?",
    r"(blow|pin)?holes? bent burrs? rust[yed]* corro(sion|ded) contaminat\w+ dirty? torn missing",
    r"deform\w+ mou?ldy? rotten bruised? diseased? misaligned misplaced kratzer risse? rayures?",
)
CLEAN = _any_of("clean fine fresh")
NEGATIONS = _any_of(
    "no not non wo without free zero nicht ohne keine? pas sans sin não sem senza не без"
)
NEGATING_PREFIX = deferred("^(non|not|no|un)|(free|less)$")
# Scripts without spaces, in the order in which they are tried: 不良品 contains 良品.
UNSPACED = (
    (deferred(r"(?<![a-z])(out[\W_]?(of)?|off|not[\W_]?in)[\W_]?(spec|tol)(s|erance)?\b"), True),
    (deferred(r"(?<![a-z])(with)?in[\W_]?(spec|tol)(s|erance)?\b"), False),
    (deferred(r"^([bc][\W_]?(grade|ware|stock)|grade[\W_]?[bc])$"), True),
    (deferred(r"^(a[\W_]?(grade|ware|stock)|grade[\W_]?a)$"), False),
    (deferred("[无無没沒]有?(缺陷|瑕疵|异常|異常)|(欠陥|異常|傷|キズ)(なし|無し)"), False),
    (
        deferred(
            "不良|不合格|不正常|不好|异常|異常|缺陷|欠陥|瑕疵|次品|[废廢]品|[坏壞]|불량|불합격|비정상|결함"
        ),
        True,
    ),
    (deferred("良品|合格|正常|良好|^[好良]的?$|양품|정상|합격"), False),
)
# Words that add nothing to a verdict, as in "good_images".
FILLERS = _any_of(
    r"images? imgs? photos? pictures? pics? parts? samples? items? products? pieces? examples?",
    r"class only all teile bilder piezas 品 画像 图片 样本",
)
# When, where or how photos were taken.
BATCHES = _any_of(
    r"batch(es)? lot[es]? charge run shift line cam(era)? station machine session day week month",
    r"night morning afternoon evening early late am pm today yesterday old new more extra dcim",
    r"(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)? jan(uary)? feb(ruary)? mar(ch)?",
    r"apr(il)? may june? july? aug(ust)? sep(t|tember)? oct(ober)? nov(ember)? dec(ember)?",
    r"spring summer autumn winter first second train(ing)? val(id|idation)? test(ing)?",
)
# Those that, without a number, may also name a kind of defect.
ALSO_DEFECTS = _any_of("line run shift extra more old charge machine spring")
VIEWS = _any_of(
    r"left right top bottom front back rear side north south east west upper lower inside outside",
    r"bright dark small large red green blue black white gr[ae]y yellow",
)
UNDECIDED = _any_of(
    r"unsorted unlabell?ed unknown unchecked unsure uncertain unclear review check todo inbox",
    r"mixed maybe borderline pending",
)
