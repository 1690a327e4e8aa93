package vet

import (
	"go/ast"
	"go/token"
	"strings"
)

const ignoreDirective = "//lockstep:ignore"

type line struct {
	file   string
	number int
}

// readIgnores notes the lines that comments cover: a comment's own, or if it stands alone the one after its group.
func (s *summarizer) readIgnores(file *ast.File) {
	for _, group := range file.Comments {
		for _, comment := range group.List {
			words := strings.Fields(comment.Text)
			if words[0] != ignoreDirective {
				continue
			}
			at := s.site(comment.Pos())
			if len(words) == 1 {
				s.out.BadIgnores = append(s.out.BadIgnores, at)
				continue
			}
			if !s.followsCode(file, comment.Pos()) {
				at.Line = s.site(group.End()).Line + 1
			}
			s.ignored[line{at.File, at.Line}] = true
		}
	}
}

func (s *summarizer) followsCode(file *ast.File, comment token.Pos) (found bool) {
	number := s.site(comment).Line
	ast.Inspect(file, func(n ast.Node) bool {
		if n == nil || n.Pos() >= comment {
			return false
		}
		if _, ok := n.(*ast.CommentGroup); ok {
			return false
		}
		found = found || s.site(n.Pos()).Line == number || n.End() <= comment && s.site(n.End()).Line == number
		return !found
	})
	return found
}

func (s *summarizer) site(pos token.Pos) site {
	p := s.fset.Position(pos)
	return site{p.Filename, p.Line, p.Column, s.ignored[line{p.Filename, p.Line}]}
}
