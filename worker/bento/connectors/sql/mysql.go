package sql

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/gearbox-project/gearbox/internal/hint"
)

type mysqlServer struct {
	config *mysql.Config
	// numbersAsText is set where the data source name asks for arguments to be written into the statement. They still go as
	// parameters, but the results are those of a statement that has none.
	numbersAsText bool
}

func mysqlAt(dsn string) (server, error) {
	// With no @ after it, a password would be taken for the name of a network, which errors quote.
	if i := strings.IndexAny(dsn, ":(/"); i >= 0 && dsn[i] == ':' && !strings.Contains(dsn, "@") {
		return nil, hint.New("dsn is not valid", "write it as in user:password@tcp(host:port)/database")
	}
	config, err := mysql.ParseDSN(dsn)
	if err == nil {
		err = config.Apply(mysql.TinyInt1IsBool(false))
	}
	if err != nil {
		return nil, fmt.Errorf("dsn: %w", err)
	}
	m := mysqlServer{config: config, numbersAsText: config.InterpolateParams}
	config.Logger, config.InterpolateParams = new(mysql.NopLogger), false
	config.MaxAllowedPacket = 0 // The server is asked.
	return m, nil
}

func (m mysqlServer) dial(ctx context.Context) (session, error) {
	ctx, cancel := context.WithTimeout(ctx, max(m.config.Timeout, connectTime))
	defer cancel()
	s := &mysqlSession{numbersAsText: m.numbersAsText, statements: map[string]*mysqlStatement{}}
	config := m.config.Clone()
	config.DialFunc = func(ctx context.Context, network, address string) (_ net.Conn, err error) {
		s.socket, err = new(net.Dialer).DialContext(ctx, network, address)
		return s.socket, err
	}
	dialer, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	conn, err := dialer.Connect(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot connect to %s: %w", config.Addr, err)
	}
	s.conn = conn.(mysqlConn)
	if err := s.open(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (mysqlServer) placeholders(text string) string { return text }

func (mysqlServer) pipelines() bool { return false }

func (mysqlServer) faultOf(err error) fault {
	if errors.Is(err, errUnsendable) || errors.Is(err, mysql.ErrPktTooLarge) {
		return ofData
	}
	if reply := mysqlReply(err); reply != nil {
		return mysqlFault(reply)
	}
	return ofConnection
}

func mysqlReply(err error) *mysql.MySQLError {
	reply, _ := errors.AsType[*mysql.MySQLError](err)
	return reply
}

// mysqlFault goes by the number where the SQLSTATE is a general one, or misleads.
func mysqlFault(reply *mysql.MySQLError) fault {
	switch reply.Number {
	case 1053, 1927, 4031: // shutting down, killed, idle for too long
		return ofConnection
	case 1044, 1046, 1049, 1142, 1143, 1146, 1227, 1370, 1932, // no database, table or right
		1020, 1205, 1206, 1317, 1412, 1615, // changed meanwhile, locked, interrupted
		1290, 1792, 1836, // read only
		3, 1021, 1030, 1037, 1038, 1041, 1114, 1180, 1226, 1461: // out of disk, memory or quota
		return ofServer
	case 1054, 1305: // no column or function
		return ofName
	case 1052: // an ambiguous column, under the SQLSTATE of a constraint
		return ofSyntax
	case 1118, 1265, 1267, 1300, 1364, 1366, 1369, 1411, 1525, 1526, 1644, 3819, 3854, 3988: // a value that does not fit, a check, raised
		return ofData
	}
	switch string(reply.SQLState[:2]) {
	case "08", "28", "40":
		return ofServer
	case "21", "22", "23", "44", "45":
		return ofData
	case "42":
		return ofSyntax
	}
	return ofUnknown
}
